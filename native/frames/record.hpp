// How frames lie on the blob tape. docs/format.md describes the bytes.
//
// A frame's record is its codec's body, and then a trailer, which is read backwards. A record is known by the address
// at which it ends. Each links to the stream's frame before it, so a stack is a run of records that ends at its newest.
#pragma once

#include "base/checksum.hpp"
#include "codec/codec.hpp"
#include "table/layout.hpp"

namespace stepwell {

// A reader follows at most this many parents from a value's oldest frame.
constexpr u32 MAX_DEPTH = 32;
constexpr size_t MAX_TRAILER = 40;

// What a frame was encoded against. One whose parent isn't PREVIOUS is a *key*.
enum class Parent : u8 { NONE, PREVIOUS, BASE };

// A frame with no parent, which keys anywhere in the table may have for theirs.
struct BaseRef {
    u64 end = 0;
    u32 size = 0;  // of its record
    u32 hash = 0;
};

struct Record {
    u64 start = 0, end = 0;
    u64 previous = 0;  // where the record of the frame before it ends
    u32 body_size = 0;
    u32 far_span = 0;  // if that record is too far away for one read to get both: how much to read there
    u8 codec = 0;
    Parent parent = Parent::NONE;
    BaseRef base;

    // It covers the body and all that decoding the body depends on. A wrong link shows as another frame's hash.
    u32 hash(const u8* body, u32 previous_hash) const {
        const u32 of_parent = parent == Parent::PREVIOUS ? previous_hash : parent == Parent::BASE ? base.hash : 0;
        return checksum(of_parent + (codec | u8(parent) << 4), body, body_size);
    }

    // Writes the trailer so that it ends at `to`, and returns where it begins. It sets `end`.
    u8* put_trailer(u8* to);
    // Reads the trailer that ends at `from`, and at address `end`. It stays above `lowest`.
    static Record take_trailer(const u8* from, const u8* lowest, u64 end);
};

// The `size` of a framed value's `Ref`: how its frames are stacked, and how much one read should fetch.
class ValueShape {
public:
    explicit ValueShape(const Ref& ref) : bits_(ref.size) {}
    ValueShape(const Stack& stack, u64 span)
        : bits_(FORMAT_2 | u32(stack.newest_first) << 30 | u32(stack.axis) << 26 | (stack.count - 1) << SPAN_BITS |
                u32(std::min<u64>((span + SPAN_UNIT - 1) / SPAN_UNIT, (1 << SPAN_BITS) - 1))) {}

    u32 bits() const { return bits_; }
    // In format 1, all of it is the span.
    bool is_format_1() const { return !(bits_ & FORMAT_2); }
    // How far before the value's address its records begin.
    u64 span() const { return is_format_1() ? bits_ : bits_ % (1 << SPAN_BITS) * SPAN_UNIT; }
    bool is_stacked_like(ValueShape other) const { return bits_ >> SPAN_BITS == other.bits_ >> SPAN_BITS; }
    // Throws if the field can't be stacked that way.
    Stack stack(const Field& field) const;

private:
    // The axis has four bits, which is enough because Python allows a field no more than 16 axes.
    static constexpr u32 FORMAT_2 = 1u << 31, SPAN_BITS = 21, SPAN_UNIT = 16;

    u32 bits_;
};

// The checksum in a value's `Ref`, from its frames' hashes, oldest first.
inline u32 value_checksum(const Stack& stack, const u32* hashes) {
    return checksum(2 * stack.run + stack.newest_first, bytes_of(*hashes), stack.count * sizeof(u32));
}

}  // namespace stepwell

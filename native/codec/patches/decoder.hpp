// Reads framed values from the blob tape, and verifies them.
//
// A value is a record that lists its frames. A frame is raw bytes, or a patch against a parent frame.
// A frame's hash covers its record and its parent's hash, and the value's checksum covers its frames'
// hashes, so the one number in the row vouches for every byte that decoding touches.
#pragma once

#include "codec/codec.hpp"

namespace stepwell {

constexpr u32 MAX_DEPTH = 16;
constexpr size_t MAX_PATCH_HEADER = 20, MAX_VALUE_RECORD = 6 + 10 * MAX_STACK;

struct Frame {
    u64 at = 0;
    u64 group = 0;   // the lowest address of its patches, or its own if it is raw
    u64 oldest = 0;  // the lowest address that decoding it reads
    u64 cost = 0;    // bytes of patches that decoding it applies
    u32 hash = 0;
    u32 depth = 0;  // patches that decoding it applies

    static Frame raw(u64 at, u32 hash) { return {at, at, at, 0, hash, 0}; }
    Frame patched(u64 where, u64 size, u32 sum) const {
        return {where, depth ? std::min(group, where) : where, std::min(oldest, where), cost + size, sum, depth + 1};
    }
    // How a record at `from` names this frame: the signed distance, and whether it is raw.
    u64 code(u64 from) const {
        const i64 distance = i64(from - at);
        return (u64(distance) << 1 ^ u64(distance >> 63)) << 1 | (depth == 0);
    }
};

struct Value {
    Stack stack;
    Frame frames[MAX_STACK];
    u64 end = 0;  // the highest address that it uses, plus one
};

class PatchDecoder final : public Decoder {
public:
    // Decoded frames are kept until the next call, and raw parents for as long as `owner` is the same. A
    // frame may be kept where it was decoded to, so `begin` must come between two uses of one destination.
    void begin(u64 owner) override;
    void forget() override { parents_.clear(); }
    bool decode(Cursor& blobs, const Ref& ref, size_t size, u8* to, u64 ahead) override;
    u64 verify(Cursor& blobs, const Ref& ref, size_t size, u64 ahead) override {
        decode(blobs, ref, size, /*to=*/nullptr, ahead);
        return value_.end;
    }
    // The value that was decoded last.
    const Value& value() const { return value_; }

private:
    struct CachedFrame {
        Frame frame;
        u64 used = 0;  // 0 if empty
        u8* bytes = nullptr;
    };
    struct Parent {
        u64 owner = 0, at = 0;
        u32 hash = 0;
    };
    struct FrameRef {
        u64 at;
        bool raw;
    };

    static FrameRef follow(u64 from, u64 code);
    void prepare(size_t frame_size, u32 count);
    CachedFrame* find(u64 at);
    CachedFrame* resolve(Cursor& blobs, FrameRef frame_ref, u8* to);
    bool read_raw(Cursor& blobs, u64 at, bool is_parent, CachedFrame* cached);

    Value value_;
    CachedFrame cached_[MAX_STACK + 2];
    u32 cached_count_ = 0;
    size_t frame_size_ = 0, stride_ = 0;
    u64 clock_ = 0, owner_ = 0;
    u8* aligned_ = nullptr;
    Bytes cached_bytes_, parent_bytes_;
    std::vector<Parent> parents_;
};

}  // namespace stepwell

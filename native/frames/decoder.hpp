// Reads framed values from the blob tape, and verifies them.
//
// It first walks the records that the values need, newest first, and then decodes each once, oldest first. A frame's
// hash covers its body and its parent's hash, and a value's checksum covers its frames' hashes, so the one number in
// the row vouches for every byte that decoding uses.
#pragma once

#include "base/read_cache.hpp"
#include "frames/record.hpp"
#include "io/tape.hpp"

namespace stepwell {

struct Wanted {
    Ref ref;
    u8* to;
    u32 frames_back = 0;  // from the frame that `ref` names, to the value's newest

    static Wanted in_row(const u8* row, const Field& field, u64 tape_start, u8* to) {
        if (!field.successor_offset) return {Ref::from(row + field.offset, tape_start), to};
        Ref ref = Ref::from(row + field.successor_offset, tape_start);
        ref.sum = load<u32>(row + field.offset);
        return {ref, to, row[field.offset + sizeof ref.sum]};
    }
};

class FrameDecoder {
public:
    // `table` tells its bases from other tables' in the cache, which may be null, and must be visited while it decodes.
    void bind(Cursor& blobs, ReadCache* bases, u64 table);

    // Values of one field, in the order of their stream. Returns false if some bytes are cold, and throws if they are
    // damaged.
    bool decode(const Field& field, const Wanted* wanted, size_t count);
    // Checks the value's bytes, and waits for the disk. Returns the highest address that it uses, plus one.
    u64 verify(const Field& field, const Wanted& value, u64 ahead);

    // The records of the value that was read last, oldest first, and their hashes.
    const std::vector<Record>& records() const { return records_; }
    const std::vector<u32>& hashes() const { return hashes_; }

    bool bypass_caches = false;  // whoever sets this needs a `BypassFence`

private:
    struct Value {
        size_t first;  // of its records
        u32 sum;
        u8* to;
    };

    void begin_plan(const Field& field, ValueShape shape);
    std::optional<Record> read_trailer(u64 end, u64 low, u64 high);
    const u8* read_body(const Record& record, u64 high);
    bool plan(const Wanted& wanted, u64 high);
    u64 end_of_neighbours(size_t index) const;
    bool run_plan();
    u8* place_for(size_t index, const Value& value) const;
    bool read_base(const BaseRef& base, u8* to);
    void deliver(size_t index, const u8* frame, const Value* value);
    void check(const Value& value) const;

    Cursor* blobs_ = nullptr;
    ReadCache* bases_ = nullptr;
    u64 table_ = 0;
    BaseRef verified_base_;

    Stack stack_;
    size_t size_ = 0, frame_size_ = 0;
    std::vector<Record> records_;
    std::vector<u32> hashes_;
    std::vector<Value> values_;

    bool writes_in_place_ = false;
    u8* working_ = nullptr;
    Bytes working_bytes_;
    CodecScratch scratch_;
};

}  // namespace stepwell

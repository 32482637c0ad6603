// Framed values in memory rather than on a tape, to be sent to another process.
#pragma once

#include "frames/encoder.hpp"

namespace stepwell {

// It remembers from one message to the next how the field is stacked, and which codecs suit it.
class FramePacker final : RecordSink {
public:
    FramePacker(std::vector<i64> shape, size_t item);

    // Packs the values at the indexes in `order`, which should follow their streams. `next` may be null. Each value's
    // `Ref` goes to `refs`: all of `now`, and then all of `next`. Returns the records.
    Bytes pack(const u8* now, const u8* next, const i64* order, size_t count, u8* refs);
    // Puts value i at index `places[i]` of `to`. Throws if the records are damaged.
    void unpack(const u8* records, size_t size, const u8* refs, const i64* places, size_t count, u8* to) const;

    size_t value_size() const { return field_.size; }

private:
    u64 place(u64, bool) override { return records_.size(); }
    void write(const u8* body, size_t body_size, const u8* trailer, size_t trailer_size) override;
    bool in_reach(u64) const override { return true; }

    Field field_;
    TableChannel table_;
    Bytes records_;
};

}  // namespace stepwell

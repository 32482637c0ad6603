// Places a step's records on the blob tape.
#pragma once

#include "frames/sink.hpp"
#include "table/table_state.hpp"

namespace stepwell {

// A chunk grows to this size, or further if its records are large.
constexpr u64 USUAL_CHUNK = 32 << 10;

// A stream's reserved run of the blob tape, which keeps its frames together among other streams'.
struct Chunk {
    u64 at = 0, end = 0;  // of its unused part
    u64 written = 0;      // by its stream so far, which decides how large the next chunk is
};

// Hands out addresses on the blob tape, and takes the bytes for them.
class BlobWriter final : public RecordSink {
public:
    // The tape must have room for `worst` bytes, the most that this step can need.
    void begin_step(const TableView& view, Chunk& chunk, u64& tip, u64 worst);
    u64 place(u64 size, bool is_linked) override;
    // The same for a record that should lie right after the last one.
    u64 place_beside(u64 size);
    void write(const u8* body, size_t body_size, const u8* trailer, size_t trailer_size) override;
    Ref put(const u8* bytes, size_t size);
    bool in_reach(u64 at) const override { return at >= view_->map->blob_floor; }
    void flush() { buffer.flush(view_->file(), view_->tape(BLOBS)); }

    WriteBuffer buffer;

private:
    const TableView* view_ = nullptr;
    Chunk* chunk_ = nullptr;
    u64* tip_ = nullptr;  // the tape's first unused address
    u64 spare_ = 0;       // room on the tape that this step won't need, and chunks may take
    u64 placed_ = 0;      // the address that was handed out last
    bool wants_chunk_ = false, went_to_chunk_ = true;
};

}  // namespace stepwell

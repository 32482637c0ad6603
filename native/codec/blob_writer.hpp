// Places a step's records on the blob tape.
#pragma once

#include "table/table_state.hpp"

namespace stepwell {

constexpr u64 MAX_CHUNK = 32 << 10;

// A stream's reserved run of the blob tape, which keeps its frames together among other streams'.
struct Chunk {
    u64 at = 0, end = 0, written = 0;
};

// Hands out addresses on the blob tape, and takes the bytes for them.
class BlobWriter {
public:
    // The tape must have room for `worst` bytes, the most that this step can need.
    void begin_step(const TableView& view, Chunk& chunk, u64& tip, u64 worst);
    // Where a record of up to `size` bytes will go.
    u64 place(u64 size);
    // Room for the record that was just placed, which turned out to be `size` bytes.
    u8* claim(u64 size);
    Ref put(const u8* bytes, size_t size);
    bool in_reach(u64 at) const { return at >= view_->map->blob_floor; }
    void flush() { buffer.flush(view_->file(), view_->tape(BLOBS)); }

    WriteBuffer buffer;

private:
    void advance(u64 size);

    const TableView* view_ = nullptr;
    Chunk* chunk_ = nullptr;
    u64 *tip_ = nullptr, spare_ = 0, placed_ = 0;
};

}  // namespace stepwell

#include "codec/blob_writer.hpp"

namespace stepwell {

// A larger record is worth a read of its own, and would waste the end of a chunk.
constexpr u64 MAX_CHUNKED_RECORD = 2 << 10;

void BlobWriter::begin_step(const TableView& view, Chunk& chunk, u64& tip, u64 worst) {
    view_ = &view;
    chunk_ = &chunk;
    tip_ = &tip;
    spare_ = view.tape(BLOBS).end() - tip - worst;
    if (!in_reach(chunk.at)) chunk.at = chunk.end = 0;
}

u64 BlobWriter::place(u64 size) {
    Chunk& chunk = *chunk_;
    if (chunk.end == *tip_ || chunk.end - chunk.at >= size) return placed_ = chunk.at;
    if (size <= MAX_CHUNKED_RECORD) {
        const u64 reserved = std::min({chunk.written / 4, MAX_CHUNK, spare_});
        spare_ -= reserved;
        chunk.at = *tip_;
        *tip_ += reserved;
        chunk.end = *tip_;
        return placed_ = chunk.at;
    }
    if (chunk.end - chunk.at < MAX_CHUNKED_RECORD) chunk.at = chunk.end = *tip_;
    return placed_ = *tip_;
}

void BlobWriter::advance(u64 size) {
    Chunk& chunk = *chunk_;
    if (placed_ == chunk.at) {
        chunk.at += size;
        chunk.end = std::max(chunk.end, chunk.at);
    }
    if (size <= MAX_CHUNKED_RECORD) chunk.written += size;
    *tip_ = std::max(*tip_, placed_ + size);
}

u8* BlobWriter::claim(u64 size) {
    advance(size);
    return buffer.claim(view_->file(), view_->tape(BLOBS), placed_, size);
}

Ref BlobWriter::put(const u8* bytes, size_t size) {
    const u64 at = place(size);
    if (size > WriteBuffer::SIZE) {
        advance(size);
        view_->tape(BLOBS).write(view_->file(), at, bytes, size);
    } else if (size) {
        std::memcpy(claim(size), bytes, size);
    }
    return {at, u32(size), checksum(1, bytes, size)};
}

}  // namespace stepwell

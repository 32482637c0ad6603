#include "write/blob_writer.hpp"

namespace stepwell {

// A chunk has room for this many records, so that most reads find all of theirs in one.
constexpr u64 RECORDS_IN_CHUNK = 16;
// A larger record is worth a read of its own.
constexpr u64 MAX_CHUNKED_RECORD = 16 << 10;
constexpr u64 LEAST_USEFUL_ROOM = 2 << 10;

void BlobWriter::begin_step(const TableView& view, Chunk& chunk, u64& tip, u64 worst) {
    view_ = &view;
    chunk_ = &chunk;
    tip_ = &tip;
    went_to_chunk_ = true;
    spare_ = view.tape(BLOBS).end() - tip - worst;
    if (!in_reach(chunk.at)) chunk.at = chunk.end = 0;
}

u64 BlobWriter::place(u64 size, bool is_linked) {
    Chunk& chunk = *chunk_;
    wants_chunk_ = is_linked && size <= MAX_CHUNKED_RECORD;
    if (chunk.end == *tip_ || chunk.end - chunk.at >= size) return placed_ = chunk.at;
    if (wants_chunk_) {
        const u64 most = std::min({chunk.written / 4, std::max(USUAL_CHUNK, RECORDS_IN_CHUNK * size), spare_});
        // Records of one size then leave nothing over.
        const u64 reserved = most - most % std::max<u64>(size, 1);
        spare_ -= reserved;
        chunk.at = *tip_;
        *tip_ += reserved;
        chunk.end = *tip_;
        return placed_ = chunk.at;
    }
    if (chunk.end - chunk.at < LEAST_USEFUL_ROOM) chunk.at = chunk.end = *tip_;
    return placed_ = *tip_;
}

u64 BlobWriter::place_beside(u64 size) { return went_to_chunk_ ? place(size, /*is_linked=*/true) : placed_ = *tip_; }

void BlobWriter::write(const u8* body, size_t body_size, const u8* trailer, size_t trailer_size) {
    Chunk& chunk = *chunk_;
    const u64 size = body_size + trailer_size;
    went_to_chunk_ = placed_ == chunk.at;
    if (went_to_chunk_) {
        chunk.at += size;
        chunk.end = std::max(chunk.end, chunk.at);
    }
    if (wants_chunk_) chunk.written += size;
    *tip_ = std::max(*tip_, placed_ + size);

    DataFile& file = view_->file();
    const Tape& tape = view_->tape(BLOBS);
    if (size > WriteBuffer::SIZE) {
        tape.write(file, placed_, body, body_size);
        tape.write(file, placed_ + body_size, trailer, trailer_size);
    } else if (size) {
        u8* const to = buffer.claim(file, tape, placed_, size);
        copy_small(to, body, body_size);
        copy_small(to + body_size, trailer, trailer_size);
    }
}

Ref BlobWriter::put(const u8* bytes, size_t size) {
    const u64 at = place(size, /*is_linked=*/size <= LEAST_USEFUL_ROOM);
    write(bytes, size, nullptr, 0);
    return {at, u32(size), checksum(1, bytes, size)};
}

}  // namespace stepwell

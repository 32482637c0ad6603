// Writes a stream's large fields to the blob tape, sharing whatever its earlier steps already hold.
// Every share is found by comparing bytes.
#pragma once

#include "codec/patch.hpp"
#include "read/reader.hpp"

namespace stepwell {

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

// A raw frame that key frames are patched against.
struct Base {
    Frame frame;
    Stack stack;
    Bytes bytes;
};

// What one stream remembers of one channel. The disk has all of it, so it can be dropped at any time.
struct ChannelHistory {
    bool known = false;  // whether the next three hold the stream's last value
    Bytes bytes;
    Value value;
    Ref ref;
    std::shared_ptr<const Base> base;
    u64 last_patch = 0, debt = 0;  // `debt`: what keys have cost beyond ordinary patches, with this base
};

class Encoder {
public:
    // The most that one value of `size` bytes can take on the tape.
    static u64 worst_case(size_t size) { return size + MAX_VALUE_RECORD + MAX_PATCH_HEADER; }

    // The stack layout under which `later` follows `earlier`, trying `usual` first; or no stack.
    static Stack find_stack(const Channel& channel, const Stack& usual, const u8* earlier, const u8* later,
                            size_t size);

    // Stores `bytes` as the stream's next value. `shifted`: it follows `last.bytes` under `stack`.
    // `shared` is the table's own last, which gives new streams a base.
    Ref encode(BlobWriter& out, ChannelHistory& last, ChannelHistory& shared, const Stack& stack, bool shifted,
               const u8* bytes, size_t size);
    static bool in_reach(const BlobWriter& out, const ChannelHistory& last);

private:
    struct Job;
    Frame encode_frame(Job& job, const u8* bytes, const Frame* parent, const u8* parent_bytes);
    Frame put_patch(BlobWriter& out, const Patch& patch, const Frame& parent);
    Frame put_base(Job& job, const u8* bytes);
    Ref put_value(BlobWriter& out, const Value& value, size_t size);

    Patch patch_, key_;
    Bytes planes_[2];
};

}  // namespace stepwell

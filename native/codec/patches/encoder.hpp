// Writes a stream's large fields to the blob tape, sharing whatever its earlier steps already hold.
// Every share is found by comparing bytes.
#pragma once

#include "codec/patches/decoder.hpp"
#include "codec/patches/patch.hpp"

namespace stepwell {

// A raw frame that key frames are patched against.
struct Base {
    Frame frame;
    Stack stack;
    Bytes bytes;
};

struct PatchHistory : ChannelHistory {
    // The stream's last value, if it is known.
    Bytes bytes;
    Value value;
    Ref ref;
    std::shared_ptr<const Base> base;
    u64 last_patch = 0, debt = 0;  // `debt`: what keys have cost beyond ordinary patches, with this base
};

class PatchEncoder final : public Encoder {
public:
    Encoded encode(BlobWriter& out, const Channel& channel, const ChannelValues& values, ChannelHistory& stream,
                   ChannelHistory& table) override;
    void recall(Cursor& blobs, const Ref& ref, size_t size, ChannelHistory& stream) override;

private:
    struct Job;

    // The stack layout under which `later` follows `earlier`, trying `usual` first; or no stack.
    static Stack find_stack(const Channel& channel, const Stack& usual, const u8* earlier, const u8* later,
                            size_t size);
    static bool in_reach(const BlobWriter& out, const PatchHistory& last);

    // Stores `bytes` as the stream's next value. `shifted`: it follows `last.bytes` under `stack`.
    // `shared` is the table's own history, which gives new streams a base.
    void encode_value(BlobWriter& out, PatchHistory& last, PatchHistory& shared, const Stack& stack, bool shifted,
                      const u8* bytes, size_t size);
    Frame encode_frame(Job& job, const u8* bytes, const Frame* parent, const u8* parent_bytes);
    Frame put_patch(BlobWriter& out, const Patch& patch, const Frame& parent);
    Frame put_base(Job& job, const u8* bytes);
    Ref put_value(BlobWriter& out, const Value& value, size_t size);

    Patch patch_, key_;
    Bytes planes_[2];
    PatchDecoder decoder_;
};

}  // namespace stepwell

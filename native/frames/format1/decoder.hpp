// Reads the framed values that format 1 wrote, and verifies them.
//
// A value is a record that lists its frames. A frame is raw bytes, or a patch against a parent frame.
// A frame's hash covers its record and its parent's hash, and the value's checksum covers its frames'
// hashes, so the one number in the row vouches for every byte that decoding touches.
#pragma once

#include "io/tape.hpp"
#include "table/layout.hpp"

namespace stepwell::format1 {

constexpr u32 MAX_DEPTH = 16;
constexpr size_t MAX_PATCH_HEADER = 20, MAX_VALUE_RECORD = 6 + 10 * MAX_STACK;

class Decoder {
public:
    // Decoded frames are kept until the next call, and raw parents for as long as `owner` is the same. A
    // frame may be kept where it was decoded to, so `begin` must come between two uses of one destination.
    void begin(u64 owner);
    // Drops all that is cached, because its addresses may have been used again.
    void forget() { parents_.clear(); }
    // Returns false if the bytes are cold, and throws if they are damaged. `ahead` bytes past the value will be
    // wanted next.
    bool decode(Cursor& blobs, const Ref& ref, size_t size, u8* to, u64 ahead);
    // Checks all of the value, waiting for the disk. Returns the highest address that it uses, plus one.
    u64 verify(Cursor& blobs, const Ref& ref, size_t size, u64 ahead) {
        decode(blobs, ref, size, /*to=*/nullptr, ahead);
        return end_;
    }

    bool bypass_caches = false;  // whoever sets this needs a `BypassFence`

private:
    struct Frame {
        u64 at = 0;
        u32 hash = 0;
    };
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

    u64 end_ = 0;  // the highest address that the last value uses, plus one
    CachedFrame cached_[MAX_STACK + 2];
    u32 cached_count_ = 0;
    size_t frame_size_ = 0, stride_ = 0;
    u64 clock_ = 0, owner_ = 0;
    u8* aligned_ = nullptr;
    Bytes cached_bytes_, parent_bytes_;
    std::vector<Parent> parents_;
};

}  // namespace stepwell::format1

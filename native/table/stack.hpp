// Frame stacks. A value is seen as [any, count, run] bytes, and frame j is [:, j, :]. That covers
// the first axis (one long run), the last axis (a run of one item) and joined channels.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

// The most frames that a stack may have.
constexpr u32 MAX_STACK = 32;
// A smaller part of a value is never taken for a frame.
constexpr size_t MIN_FRAME = 32;

struct Stack {
    u32 count = 1;
    u32 run = 0;
    bool newest_first = false;
    u8 axis = 0;  // of the value's shape, along which its frames lie

    // `count` must divide the axis.
    static Stack along(const std::vector<i64>& shape, size_t item, size_t axis, u32 count, bool newest_first);
    // The ways in which a value of this shape could be a stack, likeliest first.
    static std::vector<Stack> guesses(const std::vector<i64>& shape, size_t item);

    bool operator==(const Stack& other) const {
        return count == other.count && run == other.run && newest_first == other.newest_first && axis == other.axis;
    }
    // The place of the frame that is `age`-th oldest.
    u32 place(u32 age) const { return newest_first ? count - 1 - age : age; }
    // Whether each frame's bytes lie together.
    bool has_whole_frames(size_t size) const { return size_t(count) * run == size; }

    // Whether `later` is `earlier` with its `by` oldest frames dropped and as many new ones added.
    bool shifted(const u8* earlier, const u8* later, size_t size, u32 by) const;
    // Frame `place` as contiguous bytes: a pointer into `value` or into `buffer`.
    const u8* frame(const u8* value, size_t size, u32 place, Bytes& buffer) const;
    // With `bypass_caches`, the caller needs a `BypassFence`.
    void join(const u8* const* frames, size_t size, u8* value, bool bypass_caches) const;
};

}  // namespace stepwell

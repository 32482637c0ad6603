// Frame stacks. A value is seen as [any, count, run] bytes, and frame j is [:, j, :]. That covers
// the first axis (one long run), the last axis (a run of one item) and joined channels.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

constexpr u32 MAX_STACK = 32;

struct Stack {
    u32 count = 1;
    u32 run = 0;
    bool newest_first = false;

    bool operator==(const Stack& other) const {
        return count == other.count && run == other.run && newest_first == other.newest_first;
    }
    // The place of the frame that is `age`-th oldest.
    u32 place(u32 age) const { return newest_first ? count - 1 - age : age; }

    // Whether `later` is `earlier` with its oldest frame dropped and a new one added.
    bool shifted(const u8* earlier, const u8* later, size_t size) const;
    // Frame `place` as contiguous bytes: a pointer into `value` or into `buffer`.
    const u8* frame(const u8* value, size_t size, u32 place, Bytes& buffer) const;
    void join(const u8* const* frames, size_t size, u8* value) const;
};

}  // namespace stepwell

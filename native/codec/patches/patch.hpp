// The frame patch codec: what turns one frame into another.
//
// A patch is `literals` bytes followed by `ops` two-byte operations. An operation (skip, mask)
// moves on `skip` bytes, replaces those of the next eight that `mask` names with literals, and moves
// on eight. Mask 0 takes a varint 2n + f from the literals instead, and covers n bytes: it leaves
// them alone, or with f = 1 fills them with one literal.
#pragma once

#include "base/bytes.hpp"

namespace stepwell {

struct Patch {
    Bytes literal_bytes, op_bytes;
    size_t literals = 0, ops = 0;

    size_t size() const { return literals + 2 * ops; }

    // Returns false, early, if the patch would be larger than `limit`.
    bool make(const u8* from, const u8* to, size_t frame_size, size_t limit);
};

// Safe for any input: it throws rather than leave `body` or the frame.
void apply_patch(const u8* body, size_t literals, size_t ops, u8* frame, size_t frame_size);

}  // namespace stepwell

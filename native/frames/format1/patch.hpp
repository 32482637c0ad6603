// Format 1's patches, which turn one frame into another.
//
// A patch is `literals` bytes followed by `ops` two-byte operations. An operation (skip, mask)
// moves on `skip` bytes, replaces those of the next eight that `mask` names with literals, and moves
// on eight. Mask 0 takes a varint 2n + f from the literals instead, and covers n bytes: it leaves
// them alone, or with f = 1 fills them with one literal.
#pragma once

#include "base/bytes.hpp"

namespace stepwell::format1 {

// Safe for any input: it throws rather than leave `body` or the frame.
void apply_patch(const u8* body, size_t literals, size_t ops, u8* frame, size_t frame_size);

}  // namespace stepwell::format1

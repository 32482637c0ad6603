// How many frames a chain should have: a key, and those after it that each have the one before for a parent.
#pragma once

#include "frames/contest.hpp"
#include "frames/record.hpp"

namespace stepwell {

u32 best_chain_length(const TypicalCost& key, const TypicalCost& delta, size_t frame_size, u32 stack_count);

}  // namespace stepwell

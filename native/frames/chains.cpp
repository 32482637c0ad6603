#include "frames/chains.hpp"

namespace stepwell {
namespace {

constexpr float ROW_BYTES = 64;
// Cycles for each byte of a batch, even if nothing had to be decoded.
constexpr float COPYING = 0.2f;
// Space comes before speed until frames are this many times smaller than raw, in chains of up to that length.
constexpr float LEAST_RATIO = 2.7f;
constexpr u32 LONGEST_FOR_SPACE = 6;
// One per cent of a read's time counts as much as this many of the space.
constexpr float TIME_WEIGHT = 2;

}  // namespace

// A longer chain spreads its key over more frames, and makes a read decode more that it doesn't want. It grows for as
// long as the space that it saves is worth the time that it adds.
u32 best_chain_length(const TypicalCost& key, const TypicalCost& delta, size_t frame_size, u32 stack_count) {
    const float copying = COPYING * 2 * float(stack_count * frame_size);
    const auto bytes = [&](u32 length) { return delta.bytes + (key.bytes - delta.bytes) / float(length); };
    const auto work = [&](u32 length) {
        const float later = delta.work + (key.work - delta.work) / float(length);
        return copying + key.work + delta.work * float(length - 1) / 2 + float(stack_count) * later;
    };
    u32 length = 1;
    for (; length <= MAX_DEPTH; ++length) {
        const float saved = (bytes(length) - bytes(length + 1)) / (bytes(length) + ROW_BYTES);
        const bool needs_space = bytes(length) * LEAST_RATIO > float(frame_size) && length < LONGEST_FOR_SPACE;
        const float added = needs_space ? 0.01f : work(length + 1) / work(length) - 1;
        if (saved <= TIME_WEIGHT * std::max(0.f, added)) break;
    }
    return length;
}

}  // namespace stepwell

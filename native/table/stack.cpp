#include "table/stack.hpp"

#include <tuple>

#include "base/bypass.hpp"

namespace stepwell {
namespace {

// For COUNT frames whose runs of RUN bytes take turns. A *group* is one run of each.
template <size_t COUNT, size_t RUN>
struct Weave {
    static constexpr size_t GROUP = COUNT * RUN;

    // 32 groups fill GROUP vectors. Each half of a vector is shuffled together from 16 bytes of each frame: `starts`
    // says where in the frame those begin, and `indexes` where they go.
    u8 starts[GROUP][COUNT][2] = {};
    u8 indexes[GROUP][COUNT][32] = {};
    // 255 for the bytes of 32 groups that the next value has too: all but each group's last run.
    u8 shared[32 * GROUP] = {};

    // How many bytes of the frame at `place` come before byte `at` of the joined value.
    static constexpr size_t taken_before(size_t at, size_t place) {
        return at / GROUP * RUN + std::clamp(at % GROUP, place * RUN, place * RUN + RUN) - place * RUN;
    }

    constexpr Weave() {
        for (size_t part = 0; part < GROUP; ++part) {
            for (size_t place = 0; place < COUNT; ++place) {
                const size_t start = taken_before(32 * part, place);
                // One load is cheaper than two.
                const bool one_load_does = taken_before(32 * part + 32, place) - start <= 16;
                starts[part][place][0] = u8(start);
                starts[part][place][1] = u8(one_load_does ? start : taken_before(32 * part + 16, place));
                for (size_t byte = 0, at = 32 * part; byte < 32; ++byte, ++at) {
                    const size_t index = taken_before(at, place) - starts[part][place][byte / 16];
                    indexes[part][place][byte] = u8(at % GROUP / RUN == place ? index : 128);
                }
            }
        }
        for (size_t at = 0; at < 32 * GROUP; ++at) shared[at] = at % GROUP < GROUP - RUN ? 255 : 0;
    }
};

template <size_t COUNT, size_t RUN>
constexpr Weave<COUNT, RUN> WEAVE;

}  // namespace
}  // namespace stepwell

#define STEPWELL_LOOPS "table/stack_loops.hpp"
#include "simd/each_unit.hpp"

namespace stepwell {

Stack Stack::along(const std::vector<i64>& shape, size_t item, size_t axis, u32 count, bool newest_first) {
    size_t bytes = item;
    for (size_t later = axis; later < shape.size(); ++later) bytes *= shape[later];
    return {count, u32(bytes / count), newest_first, u8(axis)};
}

std::vector<Stack> Stack::guesses(const std::vector<i64>& shape, size_t item) {
    const size_t size = along(shape, item, 0, 1, false).run;
    std::vector<Stack> found;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        const bool may_be_joined = axis == 0 || shape[axis] <= 4 * MAX_STACK;
        for (u32 count = 2; count <= MAX_STACK && size / count >= MIN_FRAME; ++count)
            if (shape[axis] == count || (may_be_joined && shape[axis] % count == 0))
                for (const bool newest_first : {false, true})
                    found.push_back(along(shape, item, axis, count, newest_first));
    }
    // A whole axis is a likelier stack than part of one, and a short one than a long one.
    const auto rank = [&](const Stack& stack) {
        return std::tuple(stack.newest_first, shape[stack.axis], -i64(stack.count), stack.run);
    };
    std::sort(found.begin(), found.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
    return found;
}

bool Stack::shifted(const u8* earlier, const u8* later, size_t size, u32 by) const {
    const u8 *low = newest_first ? earlier : later, *high = newest_first ? later : earlier;
    return count > by && ON_BEST_UNIT(shifted(*this, low, high, size / count / run, by));
}

const u8* Stack::frame(const u8* value, size_t size, u32 place, Bytes& buffer) const {
    if (has_whole_frames(size)) return value + size_t(place) * run;
    u8* frame = scratch(buffer, size / count);
    ON_BEST_UNIT(split(*this, value, size / count / run, place, frame));
    return frame;
}

void Stack::join(const u8* const* frames, size_t size, u8* value, bool bypass_caches) const {
    const bool is_aligned = reinterpret_cast<uintptr_t>(value) % BYPASS_ALIGNMENT == 0;
    ON_BEST_UNIT(join(*this, frames, size / count / run, value, bypass_caches && is_aligned));
}

}  // namespace stepwell

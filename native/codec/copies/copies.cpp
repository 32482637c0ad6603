#include "codec/copies/copies.hpp"

#include "base/bypass.hpp"

namespace stepwell {
namespace {

// Takes some literal pixels, and then copies some. The copy's source lies `offset` pixels on from its target, in the
// parent; or that many before it, in the frame itself.
struct Operation {
    static constexpr size_t SIZE = 4, MAX_LITERALS = 63, MAX_LENGTH = 1023;
    static constexpr i64 MAX_OFFSET = (1 << 14) - 1;

    size_t literals = 0, length = 0;
    bool from_parent = false;
    i64 offset = 0;

    u32 bits() const { return u32(literals | length << 6 | from_parent << 16 | u64(offset) << 17); }
    static Operation from(u32 bits) { return {bits & 63, bits >> 6 & 1023, bool(bits >> 16 & 1), int32_t(bits) >> 17}; }
};

constexpr unsigned HASH_BITS = 12;
// Each reader would need room for a copy of a larger one, in which an offset reaches only a few rows anyway.
constexpr size_t LARGEST_PARENT = 1 << 20;

// For a copy that overlaps its target: how to repeat its first bytes across a vector, and how far that gets.
struct Repeats {
    u8 indexes[17][32] = {};
    u8 steps[32] = {};

    constexpr Repeats() {
        for (size_t period = 1; period < 32; ++period) {
            steps[period] = u8(32 / period * period);
            for (size_t at = 0; at < 32 && period <= 16; ++at) indexes[period][at] = u8(at % period);
        }
    }
};

constexpr Repeats REPEATS;

}  // namespace
}  // namespace stepwell

#define STEPWELL_LOOPS "codec/copies/loops.hpp"
#include "simd/each_unit.hpp"

namespace stepwell {

std::optional<Cost> encode_copies(const Encoding& job, CodecScratch& spare) {
    if (job.parent && job.image.size > LARGEST_PARENT) return {};
    // The last pixel that began with each hash, in the frame and in the parent.
    spare.hashes.assign(2 << HASH_BITS, 0);
    return ON_BEST_UNIT(encode(job, spare.hashes.data()));
}

void decode_copies(const Decoding& job, CodecScratch& spare) {
    // The decoder reads whole vectors, up to one past the parent's end.
    u8* const parent = job.has_parent ? scratch(spare.frame, job.size + 32) : nullptr;
    if (parent) copy_frame(parent, job.frame, job.size);
    ON_BEST_UNIT(decode(job, parent));
}

}  // namespace stepwell

#include "codec/patches/patches.hpp"

#include <array>

namespace stepwell {
namespace {

// Where an operation takes those of its eight bytes that are no literals from.
enum Source : unsigned { KEEP, LEFT, ABOVE, FAR };
// FAR is KEEP with a skip that counts in larger units.
constexpr size_t FAR_UNIT = 32;
// The operations whose sources share a byte.
constexpr size_t OPS_IN_GROUP = 4;

struct SourceFacts {
    size_t skip_unit, behind, first_pick;
};

// For each mask, where each byte comes from: 0 to 7 are the source's bytes, and 8 to 15 the next literals.
// The second half is for LEFT, which repeats the last of the eight bytes before.
constexpr std::array<u64, 512> make_picks() {
    std::array<u64, 512> table{};
    for (unsigned index = 0; index < 512; ++index)
        for (u64 bit = 0, literal = 8; bit < 8; ++bit)
            table[index] |= (index >> bit & 1 ? literal++ : index < 256 ? bit : 7) << 8 * bit;
    return table;
}

constexpr auto PICKS = make_picks();

}  // namespace
}  // namespace stepwell

#define STEPWELL_LOOPS "codec/patches/loops.hpp"
#include "simd/each_unit.hpp"

namespace stepwell {

std::optional<Cost> encode_patches(const Encoding& job, CodecScratch&) {
    if (job.image.size < 8) return {};
    return ON_BEST_UNIT(encode(job));
}

void decode_patches(const Decoding& job, CodecScratch&) {
    if (!job.has_parent || job.size < 8) damaged("a patch has no frame to change");
    // An empty body repeats the parent.
    if (job.body != job.end) ON_BEST_UNIT(decode(job));
}

}  // namespace stepwell

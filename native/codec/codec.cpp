#include "codec/codec.hpp"

#include "codec/copies/copies.hpp"
#include "codec/palette/palette.hpp"
#include "codec/patches/patches.hpp"
#include "codec/residuals/residuals.hpp"

namespace stepwell {
namespace {

std::optional<Cost> encode_raw(const Encoding& job, CodecScratch&) {
    if (job.image.size > job.limit) return {};
    std::memcpy(job.body, job.frame, job.image.size);
    return Cost{job.image.size, job.image.size / 16};
}

void decode_raw(const Decoding& job, CodecScratch&) {
    if (size_t(job.end - job.body) != job.size) damaged("a raw frame has the wrong size");
    std::memcpy(job.frame, job.body, job.size);
}

// In the order of `CodecId`.
constexpr Codec ALL[] = {
    {/*works_alone=*/true, /*works_from_parent=*/false, encode_raw, decode_raw},
    {/*works_alone=*/false, /*works_from_parent=*/true, encode_patches, decode_patches},
    {/*works_alone=*/true, /*works_from_parent=*/true, encode_residuals, decode_residuals},
    {/*works_alone=*/true, /*works_from_parent=*/true, encode_copies, decode_copies},
    {/*works_alone=*/true, /*works_from_parent=*/false, encode_palette, decode_palette},
};
static_assert(std::size(ALL) == CODECS - RAW);

}  // namespace

const Codec& codec(unsigned id) {
    if (id < RAW || id >= CODECS) damaged("a frame names no known codec");
    return ALL[id - RAW];
}

}  // namespace stepwell

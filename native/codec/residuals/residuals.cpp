#include "codec/residuals/residuals.hpp"

#include <array>

#include "codec/block_tables.hpp"

namespace stepwell {
namespace {

// A *group* is eight residuals of one plane, all of one width. A 3-bit code names the width. There is no width of 7,
// so that any two neighbours lie within two bytes, and one 16-bit lane can unpack both.
constexpr unsigned width_of(unsigned code) { return code == 7 ? 8 : code; }

// A block's control bits: whether it is predicted from above, how many blocks before it are skipped, and its codes.
constexpr unsigned FROM_ABOVE = 1, SKIP_SHIFT = 1, LONG_SKIP = 7, CODES_SHIFT = 4;
constexpr size_t control_size(size_t planes) { return (CODES_SHIFT + 12 * planes + 7) / 8; }

// Bytes by which the decoder fetches its frame ahead of writing to it.
constexpr size_t WRITE_AHEAD = 1024;

// How to unpack two groups into 16 bytes.
struct alignas(64) Unpacking {
    u8 windows[16];    // for each two values, the bytes that hold them
    u16 to_first[8];   // multiplying by this leaves the first value at the bottom of the high word
    u16 to_second[8];  // and by this, the second value at bit 8 of the low word
    u8 masks[16];
};

struct Unpackings {
    Unpacking by_codes[64] = {};
    u8 sizes[64] = {};

    constexpr Unpackings() {
        for (unsigned codes = 0; codes < 64; ++codes) {
            Unpacking& unpacking = by_codes[codes];
            unsigned bits = 0;
            for (unsigned lane = 0; lane < 8; ++lane) {
                const unsigned width = width_of(lane < 4 ? codes % 8 : codes / 8);
                if (!width) continue;
                bits += 2 * width;
                const unsigned last_byte = (bits - 1) / 8, below = -bits % 8;
                unpacking.windows[2 * lane] = u8(last_byte);
                unpacking.windows[2 * lane + 1] = u8(last_byte ? last_byte - 1 : 128);
                unpacking.to_first[lane] = u16(1 << (16 - below - width));
                unpacking.to_second[lane] = u16(1 << (8 - below));
                unpacking.masks[2 * lane] = unpacking.masks[2 * lane + 1] = u8((1 << width) - 1);
            }
            sizes[codes] = u8(bits / 8);
        }
    }
};

constexpr Unpackings UNPACKINGS;

// The code of the least width that holds a zigzag-coded byte.
constexpr std::array<u8, 256> make_codes() {
    std::array<u8, 256> codes{};
    for (unsigned zigzag = 1; zigzag < 256; ++zigzag) codes[zigzag] = std::min(7, codes[zigzag / 2] + 1);
    return codes;
}

constexpr auto CODES = make_codes();

}  // namespace
}  // namespace stepwell

#define STEPWELL_LOOPS "codec/residuals/loops.hpp"
#include "simd/each_unit.hpp"

namespace stepwell {

std::optional<Cost> encode_residuals(const Encoding& job, CodecScratch&) {
    return with_pixels(job.image.pixels, [&](auto pixels) { return ON_BEST_UNIT(encode<pixels()>(job)); });
}

void decode_residuals(const Decoding& job, CodecScratch&) {
    Decoding rest = job;
    const Image image = Image::take_header(rest.body, job.end, job.size);
    with_pixels(image.pixels, [&](auto pixels) { ON_BEST_UNIT(decode<pixels()>(rest, image)); });
}

}  // namespace stepwell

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
    u64 widths[64][2] = {};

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
            widths[codes][0] = width_of(codes % 8);
            widths[codes][1] = width_of(codes / 8);
        }
    }
};

constexpr Unpackings UNPACKINGS;

// What packing two groups needs.
struct Joins {
    // For runs of 2, 4 and 8 bytes: the shuffles that leave only a run's first half, or its second, at its start.
    u8 halves[3][2][16] = {};
    u8 turned[16] = {};
    u8 sixty_fours[16] = {64, 0, 0, 0, 0, 0, 0, 0, 64};

    constexpr Joins() {
        for (unsigned at = 0; at < 16; ++at) {
            turned[at] = u8(at ^ 7);
            for (unsigned round = 0, half = 1; round < 3; ++round, half *= 2) {
                halves[round][0][at] = u8(at & half ? 128 : at);
                halves[round][1][at] = u8(at & half ? 128 : at + half);
            }
        }
    }
};

constexpr Joins JOINS;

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

// The shuffles with which `block_loops.hpp` turns 16 pixels into planes, and back.
#pragma once

#include "codec/image.hpp"

namespace stepwell {

constexpr size_t BLOCK_PIXELS = 32;

// For each vector of the result, what it takes from each of the others.
template <size_t BYTES>
struct Rearrangement {
    u8 indexes[BYTES][BYTES][16] = {};

    constexpr explicit Rearrangement(bool to_planes) {
        for (size_t to = 0; to < 16 * BYTES; ++to) {
            const size_t from = to_planes ? to % 16 * BYTES + to / 16 : to % BYTES * 16 + to / BYTES;
            for (size_t part = 0; part < BYTES; ++part)
                indexes[to / 16][part][to % 16] = part == from / 16 ? u8(from % 16) : 128;
        }
    }
};

template <size_t BYTES>
inline constexpr Rearrangement<BYTES> TO_PLANES{true};
template <size_t BYTES>
inline constexpr Rearrangement<BYTES> FROM_PLANES{false};

struct Thirds {
    u8 spreads[3][16] = {};  // puts each pixel of a plane where its part will want it
    u8 masks[3][16] = {};    // every third byte

    constexpr Thirds() {
        for (size_t at = 0; at < 48; ++at) spreads[at % 3][at % 16] = u8(at / 3);
        for (size_t at = 0; at < 16; ++at) masks[at % 3][at] = 255;
    }
};

inline constexpr Thirds THIRDS;

}  // namespace stepwell

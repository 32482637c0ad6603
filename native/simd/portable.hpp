// A vector of 32 bytes in plain C++. It defines what each operation means; `avx2.hpp` and `neon.hpp` offer the same.
#pragma once

#include "base/bytes.hpp"

namespace stepwell::portable {

// Two halves of 16 bytes.
struct Vec {
    u8 bytes[32];
};

inline Vec load_vec(const u8* from) { return load<Vec>(from); }
inline void store_vec(u8* to, Vec vec) { store(to, vec); }

// Past the caches, where the unit can. See `base/bypass.hpp` for the alignment and the fence that this needs.
inline void store_bypassing(u8* to, Vec vec) { store_vec(to, vec); }

inline Vec load_halves(const u8* low, const u8* high) {
    Vec vec;
    std::memcpy(vec.bytes, low, 16);
    std::memcpy(vec.bytes + 16, high, 16);
    return vec;
}

inline Vec load_twice(const u8* from) { return load_halves(from, from); }

inline void store_halves(u8* low, u8* high, Vec vec) {
    std::memcpy(low, vec.bytes, 16);
    std::memcpy(high, vec.bytes + 16, 16);
}

// Applies `operation` to each pair of `Lane`s.
template <class Lane, class Operation>
Vec by_lane(Vec a, Vec b, Operation operation) {
    for (size_t at = 0; at < 32; at += sizeof(Lane))
        store(a.bytes + at, Lane(operation(u32(load<Lane>(a.bytes + at)), u32(load<Lane>(b.bytes + at)))));
    return a;
}

template <class Lane>
Vec splat(Lane value) {
    return by_lane<Lane>({}, {}, [=](u32, u32) { return value; });
}
template <class Lane>
Vec add(Vec a, Vec b) {
    return by_lane<Lane>(a, b, [](u32 x, u32 y) { return x + y; });
}
template <class Lane>
Vec subtract(Vec a, Vec b) {
    return by_lane<Lane>(a, b, [](u32 x, u32 y) { return x - y; });
}

inline Vec operator&(Vec a, Vec b) {
    return by_lane<u32>(a, b, [](u32 x, u32 y) { return x & y; });
}
inline Vec operator|(Vec a, Vec b) {
    return by_lane<u32>(a, b, [](u32 x, u32 y) { return x | y; });
}
inline Vec operator^(Vec a, Vec b) {
    return by_lane<u32>(a, b, [](u32 x, u32 y) { return x ^ y; });
}

// The low and the high 16 bits of the products of 16-bit lanes.
inline Vec multiply_low(Vec a, Vec b) {
    return by_lane<u16>(a, b, [](u32 x, u32 y) { return x * y; });
}
inline Vec multiply_high(Vec a, Vec b) {
    return by_lane<u16>(a, b, [](u32 x, u32 y) { return x * y >> 16; });
}

// Each 64-bit lane by its own count, from 0 to 64.
inline Vec shift_left(Vec a, Vec counts) {
    for (size_t at = 0; at < 32; at += 8)
        store(a.bytes + at, counts.bytes[at] < 64 ? load<u64>(a.bytes + at) << counts.bytes[at] : 0);
    return a;
}

// Half of each byte, rounded up.
inline Vec halve(Vec a) {
    return by_lane<u8>(a, a, [](u32 x, u32) { return (x + 1) / 2; });
}
// 255 for each byte whose top bit is set, and 0 for the others.
inline Vec signs(Vec a) {
    return by_lane<u8>(a, a, [](u32 x, u32) { return x & 128 ? 255 : 0; });
}
inline bool is_zero(Vec a) {
    return std::all_of(a.bytes, a.bytes + 32, [](u8 byte) { return !byte; });
}

// Each byte of `mask` is 0 or 255.
inline Vec select(Vec mask, Vec if_set, Vec if_clear) { return if_clear ^ (mask & (if_set ^ if_clear)); }

// Looks up each index's low four bits in its own half of `table`. An index whose top bit is set gives 0.
inline Vec shuffle(Vec table, Vec indexes) {
    Vec vec;
    for (size_t at = 0; at < 32; ++at) {
        const u8 index = indexes.bytes[at];
        vec.bytes[at] = index & 128 ? 0 : table.bytes[at / 16 * 16 + index % 16];
    }
    return vec;
}

// Picks eight bytes from the sixteen that are eight at `low` and eight at `high`. Each index is below 16.
inline void pick_eight(u8* to, const u8* low, const u8* high, const u8* indexes) {
    u8 picked[8];
    for (size_t at = 0; at < 8; ++at) picked[at] = indexes[at] < 8 ? low[indexes[at]] : high[indexes[at] - 8];
    std::memcpy(to, picked, 8);
}

}  // namespace stepwell::portable

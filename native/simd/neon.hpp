// The operations of `portable.hpp` on aarch64.
#pragma once

namespace stepwell::vectorized {

struct Vec {
    uint8x16_t low, high;
};

inline Vec load_halves(const u8* low, const u8* high) { return {vld1q_u8(low), vld1q_u8(high)}; }
inline Vec load_vec(const u8* from) { return load_halves(from, from + 16); }
inline Vec load_twice(const u8* from) { return load_halves(from, from); }

inline void store_halves(u8* low, u8* high, Vec vec) {
    vst1q_u8(low, vec.low);
    vst1q_u8(high, vec.high);
}

inline void store_vec(u8* to, Vec vec) { store_halves(to, to + 16, vec); }
inline void store_bypassing(u8* to, Vec vec) { store_vec(to, vec); }

// Applies `operation` to each half, seen as a vector of `Lane`s.
template <class Lane, class Operation>
inline Vec by_half(Vec a, Vec b, Operation operation) {
    using Lanes = std::conditional_t<sizeof(Lane) == 1, uint8x16_t,
                                     std::conditional_t<sizeof(Lane) == 2, uint16x8_t, uint32x4_t>>;
    return {uint8x16_t(operation(Lanes(a.low), Lanes(b.low))), uint8x16_t(operation(Lanes(a.high), Lanes(b.high)))};
}

template <class Lane>
inline Vec splat(Lane value) {
    const uint8x16_t zero = vdupq_n_u8(0);
    return by_half<Lane>({zero, zero}, {zero, zero}, [=](auto zeros, auto) { return zeros + value; });
}
template <class Lane>
inline Vec add(Vec a, Vec b) {
    return by_half<Lane>(a, b, [](auto x, auto y) { return x + y; });
}
template <class Lane>
inline Vec subtract(Vec a, Vec b) {
    return by_half<Lane>(a, b, [](auto x, auto y) { return x - y; });
}

inline Vec operator&(Vec a, Vec b) { return {a.low & b.low, a.high & b.high}; }
inline Vec operator|(Vec a, Vec b) { return {a.low | b.low, a.high | b.high}; }
inline Vec operator^(Vec a, Vec b) { return {a.low ^ b.low, a.high ^ b.high}; }

inline Vec multiply_low(Vec a, Vec b) {
    return by_half<u16>(a, b, [](uint16x8_t x, uint16x8_t y) { return vmulq_u16(x, y); });
}
inline Vec multiply_high(Vec a, Vec b) {
    return by_half<u16>(a, b, [](uint16x8_t x, uint16x8_t y) {
        const uint32x4_t first = vmull_u16(vget_low_u16(x), vget_low_u16(y)), second = vmull_high_u16(x, y);
        return vuzp2q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(second));
    });
}

inline Vec shift_left(Vec a, Vec counts) {
    return by_half<u8>(a, counts, [](uint8x16_t x, uint8x16_t y) { return vshlq_u64(uint64x2_t(x), int64x2_t(y)); });
}

inline Vec halve(Vec a) { return {vrshrq_n_u8(a.low, 1), vrshrq_n_u8(a.high, 1)}; }
inline Vec signs(Vec a) { return {vcltzq_s8(vreinterpretq_s8_u8(a.low)), vcltzq_s8(vreinterpretq_s8_u8(a.high))}; }
inline bool is_zero(Vec a) { return !vmaxvq_u8(a.low | a.high); }

inline Vec select(Vec mask, Vec if_set, Vec if_clear) {
    return {vbslq_u8(mask.low, if_set.low, if_clear.low), vbslq_u8(mask.high, if_set.high, if_clear.high)};
}

// NEON's lookup gives 0 for any index from 16 on.
inline Vec shuffle(Vec table, Vec indexes) {
    indexes = indexes & splat<u8>(0x8F);
    return {vqtbl1q_u8(table.low, indexes.low), vqtbl1q_u8(table.high, indexes.high)};
}

inline void pick_eight(u8* to, const u8* low, const u8* high, const u8* indexes) {
    vst1_u8(to, vqtbl1_u8(vcombine_u8(vld1_u8(low), vld1_u8(high)), vld1_u8(indexes)));
}

}  // namespace stepwell::vectorized

// The operations of `portable.hpp` on x86-64. Only `each_unit.hpp` includes this, with AVX2 turned on.
#pragma once

namespace stepwell::vectorized {

struct Vec {
    __m256i bits;
};

inline __m128i load_half(const u8* from) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)); }

inline Vec load_vec(const u8* from) { return {_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))}; }
inline void store_vec(u8* to, Vec vec) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), vec.bits); }

inline void store_bypassing(u8* to, Vec vec) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(vec.bits));
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + 16), _mm256_extracti128_si256(vec.bits, 1));
}

inline Vec load_halves(const u8* low, const u8* high) {
    return {_mm256_inserti128_si256(_mm256_castsi128_si256(load_half(low)), load_half(high), 1)};
}

inline Vec load_twice(const u8* from) { return {_mm256_broadcastsi128_si256(load_half(from))}; }

inline void store_halves(u8* low, u8* high, Vec vec) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(low), _mm256_castsi256_si128(vec.bits));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(high), _mm256_extracti128_si256(vec.bits, 1));
}

template <class Lane>
inline Vec splat(Lane value) {
    if constexpr (sizeof(Lane) == 1) return {_mm256_set1_epi8(char(value))};
    if constexpr (sizeof(Lane) == 2) return {_mm256_set1_epi16(short(value))};
    return {_mm256_set1_epi32(int(value))};
}

template <class Lane>
inline Vec add(Vec a, Vec b) {
    if constexpr (sizeof(Lane) == 1) return {_mm256_add_epi8(a.bits, b.bits)};
    if constexpr (sizeof(Lane) == 2) return {_mm256_add_epi16(a.bits, b.bits)};
    return {_mm256_add_epi32(a.bits, b.bits)};
}

template <class Lane>
inline Vec subtract(Vec a, Vec b) {
    if constexpr (sizeof(Lane) == 1) return {_mm256_sub_epi8(a.bits, b.bits)};
    if constexpr (sizeof(Lane) == 2) return {_mm256_sub_epi16(a.bits, b.bits)};
    return {_mm256_sub_epi32(a.bits, b.bits)};
}

inline Vec operator&(Vec a, Vec b) { return {_mm256_and_si256(a.bits, b.bits)}; }
inline Vec operator|(Vec a, Vec b) { return {_mm256_or_si256(a.bits, b.bits)}; }
inline Vec operator^(Vec a, Vec b) { return {_mm256_xor_si256(a.bits, b.bits)}; }

inline Vec multiply_low(Vec a, Vec b) { return {_mm256_mullo_epi16(a.bits, b.bits)}; }
inline Vec multiply_high(Vec a, Vec b) { return {_mm256_mulhi_epu16(a.bits, b.bits)}; }

inline Vec shift_left(Vec a, Vec counts) { return {_mm256_sllv_epi64(a.bits, counts.bits)}; }

inline Vec halve(Vec a) { return {_mm256_avg_epu8(a.bits, _mm256_setzero_si256())}; }
inline Vec signs(Vec a) { return {_mm256_cmpgt_epi8(_mm256_setzero_si256(), a.bits)}; }
inline bool is_zero(Vec a) { return _mm256_testz_si256(a.bits, a.bits); }

inline Vec select(Vec mask, Vec if_set, Vec if_clear) {
    return {_mm256_blendv_epi8(if_clear.bits, if_set.bits, mask.bits)};
}

inline Vec shuffle(Vec table, Vec indexes) { return {_mm256_shuffle_epi8(table.bits, indexes.bits)}; }

// GCC 8 has no `_mm_loadu_si64`.
inline __m128i load_eight(const u8* from) { return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)); }

inline void pick_eight(u8* to, const u8* low, const u8* high, const u8* indexes) {
    const __m128i both = _mm_unpacklo_epi64(load_eight(low), load_eight(high));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_shuffle_epi8(both, load_eight(indexes)));
}

}  // namespace stepwell::vectorized

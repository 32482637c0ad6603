#include "frames/format1/patch.hpp"

#include <array>

#include "base/cpu.hpp"

namespace stepwell::format1 {
namespace {

struct Portable {
    static void merge(u8* to, const u8* literal, unsigned mask) {
        for (; mask; mask &= mask - 1) to[__builtin_ctz(mask)] = *literal++;
    }
};

template <class Unit>
void run(const u8* literal, size_t literals, size_t ops, u8* frame, size_t size) {
    const u8* const literal_end = literal + literals;
    const u8* const end = literal_end + 2 * ops;
    size_t at = 0;
    for (const u8* op = literal_end; op < end; op += 2) {
        at += op[0];
        const unsigned mask = op[1];
        if (__builtin_expect(mask != 0, 1)) {
            const u8* const after = literal + __builtin_popcount(mask);
            if (after > literal_end) damaged("a patch runs out of bytes");
            if (__builtin_expect(at + 8 <= size && end - literal >= 8, 1))
                Unit::merge(frame + at, literal, mask);
            else if (at + 31 - __builtin_clz(mask) < size)
                Portable::merge(frame + at, literal, mask);
            else
                damaged("a patch runs past its frame");
            literal = after;
            at += 8;
            continue;
        }
        if (at >= size) damaged("a patch runs past its frame");
        const u64 code = take_varint(literal, literal_end), count = code >> 1;
        if (count > size - at || (code & 1 && literal == literal_end)) damaged("a fill runs past its frame");
        if (code & 1) std::memset(frame + at, *literal++, count);
        at += count;
    }
}

#ifdef STEPWELL_VECTORS
// For each mask, the literal that each byte takes; 0x80 for a byte that stays.
constexpr std::array<u64, 256> make_shuffles() {
    std::array<u64, 256> table{};
    for (unsigned mask = 0; mask < 256; ++mask)
        for (u64 bit = 0, taken = 0; bit < 8; ++bit) table[mask] |= (mask >> bit & 1 ? taken++ : 0x80) << 8 * bit;
    return table;
}

constexpr auto SHUFFLES = make_shuffles();
#endif

#ifdef STEPWELL_X86
struct Vector {
    // GCC 8 has no `_mm_loadu_si64`.
    STEPWELL_X86 static __m128i load_low(const u8* from) { return _mm_cvtsi64_si128(load<i64>(from)); }

    STEPWELL_X86 static void merge(u8* to, const u8* literal, unsigned mask) {
        const __m128i shuffle = load_low(bytes_of(SHUFFLES[mask]));
        const __m128i spread = _mm_shuffle_epi8(load_low(literal), shuffle);
        store(to, _mm_cvtsi128_si64(_mm_blendv_epi8(spread, load_low(to), shuffle)));
    }
};

STEPWELL_X86 __attribute__((flatten)) void run_vector(const u8* body, size_t literals, size_t ops, u8* frame,
                                                      size_t size) {
    run<Vector>(body, literals, ops, frame, size);
}
#elif defined(STEPWELL_ARM)
struct Vector {
    // This lookup leaves a byte as it is where the index is out of range.
    static void merge(u8* to, const u8* literal, unsigned mask) {
        vst1_u8(to, vtbx1_u8(vld1_u8(to), vld1_u8(literal), vcreate_u8(SHUFFLES[mask])));
    }
};

void run_vector(const u8* body, size_t literals, size_t ops, u8* frame, size_t size) {
    run<Vector>(body, literals, ops, frame, size);
}
#endif

}  // namespace

void apply_patch(const u8* body, size_t literals, size_t ops, u8* frame, size_t frame_size) {
#ifdef STEPWELL_VECTORS
    if (vector_unit) return run_vector(body, literals, ops, frame, frame_size);
#endif
    run<Portable>(body, literals, ops, frame, frame_size);
}

}  // namespace stepwell::format1

// Copies frames, through the processor's caches or past them. An ordinary store first reads its line from memory, which
// halves the speed of filling an array that is too large to stay cached.
#pragma once

#include "base/bytes.hpp"
#include "base/cpu.hpp"

namespace stepwell {

// A store that bypasses the caches needs an address that is a multiple of this.
constexpr size_t BYPASS_ALIGNMENT = 16;

#ifdef STEPWELL_X86
// Copies as many whole runs of 64 bytes as there are, and returns their size.
STEPWELL_X86 inline size_t copy_lines(u8* to, const u8* from, size_t size) {
    size_t at = 0;
    for (; at + 64 <= size; at += 64) {
        const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
        const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at + 32));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at), low);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at + 32), high);
    }
    return at;
}

// `to` and `size` are multiples of BYPASS_ALIGNMENT, and `size` isn't 0.
STEPWELL_X86 inline void stream_aligned(u8* to, const u8* from, size_t size) {
    size_t at = reinterpret_cast<uintptr_t>(to) % 32;
    if (at) _mm_stream_si128(reinterpret_cast<__m128i*>(to), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    for (; at + 32 <= size; at += 32)
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                            _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
    if (at < size)
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
}
#endif

// From a few KiB on, glibc's `memcpy` uses `rep movsb`, which on AMD's processors is slow for bytes that are cached.
inline void copy_frame(u8* to, const u8* from, size_t size) {
    size_t done = 0;
#ifdef STEPWELL_X86
    if (vector_unit && size <= 128 << 10) done = copy_lines(to, from, size);
#endif
    std::memcpy(to + done, from + done, size - done);
}

inline void copy_bypassing(u8* to, const u8* from, size_t size) {
    size_t done = 0;
#ifdef STEPWELL_X86
    if (vector_unit && size >= 128) {
        // An ordinary store at either end waits for its line to be read, and holds up all later stores. Where it can't
        // be avoided, it gets the whole of that line, since the two kinds of store are slow on one line together.
        const uintptr_t address = reinterpret_cast<uintptr_t>(to);
        const size_t unit = (address | size) % BYPASS_ALIGNMENT ? 64 : BYPASS_ALIGNMENT;
        const size_t head = -address % unit, middle = (size - head) / unit * unit;
        std::memcpy(to, from, head);
        stream_aligned(to + head, from + head, middle);
        done = head + middle;
    }
#endif
    std::memcpy(to + done, from + done, size - done);
}

// Stores that bypass the caches are weakly ordered. When this goes out of scope, other threads see those that this
// thread made.
struct BypassFence {
    ~BypassFence() {
#ifdef STEPWELL_X86
        _mm_sfence();
#endif
    }
};

}  // namespace stepwell

// Writes outputs past the processor's caches. An ordinary store first reads its line from memory, which
// halves the speed of filling an array that is too large to stay cached.
#pragma once

#include "base/bytes.hpp"
#include "base/cpu.hpp"

namespace stepwell {

#ifdef STEPWELL_X86
STEPWELL_X86 inline void copy_lines(u8* to, const u8* from, size_t size) {
    for (size_t i = 0; i < size; i += 32)
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                            _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
}
#endif

inline void copy_bypassing(u8* to, const u8* from, size_t size) {
#ifdef STEPWELL_X86
    if (vector_unit) {
        const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % 64), lines = (size - head) / 64 * 64;
        std::memcpy(to, from, head);
        copy_lines(to + head, from + head, lines);
        to += head + lines;
        from += head + lines;
        size -= head + lines;
    }
#endif
    std::memcpy(to, from, size);
}

// Such copies are weakly ordered. When this goes out of scope, other threads see those that this thread made.
struct BypassFence {
    ~BypassFence() {
#ifdef STEPWELL_X86
        _mm_sfence();
#endif
    }
};

}  // namespace stepwell

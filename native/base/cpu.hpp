// Which optional instructions this processor has. Every loop that uses one has a portable twin
// that gives the same bytes.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#define STEPWELL_X86 __attribute__((target("avx2,sse4.2,popcnt")))
#endif

namespace stepwell {

inline bool detect_vector_unit() {
#ifdef STEPWELL_X86
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

inline bool vector_unit = detect_vector_unit();

}  // namespace stepwell

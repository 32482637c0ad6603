// Which optional instructions this processor has. Every loop that uses one has a portable twin
// that gives the same bytes.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#define STEPWELL_X86 __attribute__((target("avx2,sse4.2,popcnt")))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define STEPWELL_ARM
#ifdef __linux__
#include <sys/auxv.h>
#endif
#endif

#if defined(STEPWELL_X86) || defined(STEPWELL_ARM)
#define STEPWELL_VECTORS
#endif

namespace stepwell {

inline bool detect_vector_unit() {
#ifdef STEPWELL_X86
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
#elif defined(STEPWELL_ARM) && defined(__linux__)
    // Every aarch64 processor has NEON, but a few of the first lack the checksum's instructions.
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(STEPWELL_ARM) && defined(__APPLE__)
    return true;
#else
    return false;
#endif
}

inline bool vector_unit = detect_vector_unit();

}  // namespace stepwell

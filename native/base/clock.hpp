// A clock that is cheap enough to read in every call.
#pragma once

#include <time.h>

#include "base/bytes.hpp"

namespace stepwell {

// It may be behind by this many milliseconds.
constexpr u64 CLOCK_TICK = 10;

inline u64 milliseconds_now() {
    timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return u64(now.tv_sec) * 1000 + u64(now.tv_nsec) / 1'000'000;
}

}  // namespace stepwell

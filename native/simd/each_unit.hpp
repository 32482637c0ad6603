// Compiles the file that STEPWELL_LOOPS names twice: into the namespace `portable`, and into `vectorized` for this
// processor's vector unit. That file uses `Vec` and includes no header, so that nothing else gets such instructions.
// `ON_BEST_UNIT(call)` then picks one of the two at run time.
#include <type_traits>

#include "base/cpu.hpp"
#include "simd/portable.hpp"

namespace stepwell::portable {
namespace {
#include STEPWELL_LOOPS
}
}  // namespace stepwell::portable

#ifdef STEPWELL_VECTORS

#if defined(STEPWELL_X86) && defined(__clang__)
#pragma clang attribute push(STEPWELL_X86, apply_to = function)
#elif defined(STEPWELL_X86)
#pragma GCC push_options
#pragma GCC target("avx2,sse4.2,popcnt")
#endif

#ifdef STEPWELL_X86
#include "simd/avx2.hpp"
#else
#include "simd/neon.hpp"
#endif

namespace stepwell::vectorized {
namespace {
#include STEPWELL_LOOPS
}
}  // namespace stepwell::vectorized

#if defined(STEPWELL_X86) && defined(__clang__)
#pragma clang attribute pop
#elif defined(STEPWELL_X86)
#pragma GCC pop_options
#endif

#define ON_BEST_UNIT(...) (vector_unit ? vectorized::__VA_ARGS__ : portable::__VA_ARGS__)
#else
#define ON_BEST_UNIT(...) portable::__VA_ARGS__
#endif

#undef STEPWELL_LOOPS

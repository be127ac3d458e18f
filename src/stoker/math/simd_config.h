// Comes before any Highway header, so that all files agree on the targets.
#pragma once

// The kernels keep vectors in arrays and count on 16-byte blocks. That rules out the scalar target
// and those whose vectors have no fixed size. The rest are left out because they add nothing.
#define HWY_BROKEN_EMU128 0
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_EMU128))
#elif defined(__aarch64__)
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_SCALAR)
#define HWY_COMPILE_ONLY_STATIC  // one of Highway's several NEON targets is enough
#else
#define HWY_COMPILE_ONLY_EMU128
#endif

#include "stoker/math/simd.h"

// Calls the chosen target's version of a function given to HWY_EXPORT.
#define STOKER_DISPATCH(function) (::stoker::simd_target(), HWY_DYNAMIC_DISPATCH(function))

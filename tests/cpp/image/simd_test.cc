// The tests that run on every target prove nothing unless choosing one changes the code that runs.
#include "stoker/math/simd_config.h"

#include <gtest/gtest.h>

#include "support/reference.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/simd_test.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

namespace stoker::HWY_NAMESPACE {

const char* running_target() {
#if HWY_TARGET == HWY_AVX3
  return "avx512";
#elif HWY_TARGET == HWY_AVX2
  return "avx2";
#elif HWY_TARGET == HWY_SSE4
  return "sse4";
#elif HWY_TARGET == HWY_EMU128
  return "portable";
#else
  return "neon";
#endif
}

}  // namespace stoker::HWY_NAMESPACE

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(running_target);

namespace {

STOKER_ON_EVERY_TARGET(Dispatch);

TEST_P(Dispatch, RunsTheChosenTarget) { EXPECT_EQ(STOKER_DISPATCH(running_target)(), GetParam()); }

}  // namespace
}  // namespace stoker
#endif

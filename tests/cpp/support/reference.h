// Slow and plain versions of the image operations, to hold the kernels against.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "stoker/image/ops/filter.h"
#include "stoker/image/ops/padding.h"
#include "stoker/math/random.h"
#include "stoker/math/simd.h"
#include "support/test_images.h"

namespace stoker::test {

// A fixture whose tests run once on each SIMD target.
class OnEveryTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { set_simd_target(GetParam()); }
  void TearDown() override { set_simd_target(before_); }

 private:
  std::string before_{simd_target()};
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a class name
#define STOKER_ON_EVERY_TARGET(Suite)                                            \
  class Suite : public ::stoker::test::OnEveryTarget {};                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(::stoker::simd_targets()), \
                           [](const auto& target) { return target.param; })
// NOLINTEND(bugprone-macro-parentheses)

Pixels pixels_of(const Image& image);
Pixels cropped(const Pixels& pixels, Box box);
Pixels flipped(const Pixels& pixels, bool flip_x, bool flip_y);
// First horizontally, then vertically, in 64-bit sums.
Pixels resized(const Pixels& pixels, Size size, Filter filter, bool vertical_first = false);
Pixels extended(const Pixels& pixels, Box box, PaddingMode mode, Colour fill);

// Often at an edge or on the border of a tile, where mistakes hide.
Box random_box(Size size, Random& random);

// Names the first pixel that differs.
testing::AssertionResult same(const Pixels& got, const Pixels& wanted);

}  // namespace stoker::test

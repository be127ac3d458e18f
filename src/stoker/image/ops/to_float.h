// Bytes to floating-point values, by a formula that is quicker than a table.
#pragma once

#include <array>
#include <cstddef>

#include "stoker/base/dtype.h"
#include "stoker/image/ops/shuffle.h"

namespace stoker {

// (pixel * scale - shift) * factor. Each factor is the sum of two floats, so that a fused
// multiply-add nearly always rounds as a division would. The caller checks that it does.
struct FloatFormula {
  float scale_high = 1;
  float scale_low = 0;
  // For each of three channels, which take turns along a line.
  std::array<float, 3> shift = {0, 0, 0};
  std::array<float, 3> factor_high = {1, 1, 1};
  std::array<float, 3> factor_low = {0, 0, 0};
};

struct FloatConversion {
  ConstLines from;
  Lines to;
  int lines;
  size_t values;  // in each line
  // The line's channel, or -1 where the three are interleaved.
  int channel;
  DType dtype;  // kFloat32, kFloat16 or kBFloat16
  // Needs output lines that are whole cache lines, and a call to finish_streaming() afterwards.
  bool bypass_cache;
};

// Converts whole vectors from the start of each line, and returns how many values those are.
size_t to_float(const FloatFormula& formula, const FloatConversion& job);

// Makes this thread's writes past the cache visible to others.
void finish_streaming();

}  // namespace stoker

#pragma once

#include "stoker/image/ops/shuffle.h"
#include "stoker/image/ops/weights.h"

namespace stoker {

// The length of a line is a multiple of this.
constexpr size_t kResampleBytes = 32;

struct Resampling {
  ConstLines inputs;  // rows for a vertical filter, a band's columns for a horizontal one
  int first_input;    // the number of inputs[0] among the weights' inputs
  Lines outputs;
  int first_output;
  int output_count;
  size_t line_bytes;
};

// Makes each output line from the input lines of its span, byte by byte.
void resample(const Weights& weights, const Resampling& job);

// Whether the SIMD target in use gains from weights that are split into digits.
bool resample_takes_digits();

}  // namespace stoker

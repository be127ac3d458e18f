#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "stoker/image/ops/to_float.h"

namespace stoker {

// What the steps after ToTensor do to values: a function of the channel and the byte alone.
struct ValueMap {
  enum class Scale : uint8_t {
    kNone,        // the bytes as they are
    kWhole,       // the same numbers as floats
    kDivided,     // by 255, in float32
    kMultiplied,  // by the float32 nearest to 1 / 255
  };

  // (value - mean) / deviation, in float32.
  struct Normalization {
    std::array<float, 3> mean;
    std::array<float, 3> deviation;

    bool operator==(const Normalization&) const = default;
  };

  Scale scale = Scale::kNone;
  std::vector<Normalization> normalizations;

  // torch's arithmetic, step by step.
  float operator()(int channel, uint8_t byte) const;
  // The arithmetic of operator() as one formula, which is equal up to rounding.
  FloatFormula formula() const;

  bool operator==(const ValueMap&) const = default;
};

// The bits of a value as kFloat32, kFloat16 or kBFloat16, rounded to nearest even as torch does.
uint32_t bits_of(float value, DType dtype);

}  // namespace stoker

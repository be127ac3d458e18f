#pragma once

#include <cstddef>

#include "stoker/base/dtype.h"

namespace stoker {

struct Shape {
  int channels = 0;
  int height = 0;
  int width = 0;

  size_t elements() const {
    return static_cast<size_t>(channels) * static_cast<size_t>(height) * static_cast<size_t>(width);
  }
  bool operator==(const Shape&) const = default;
};

// How one sample lies in memory, with no gaps.
struct TensorFormat {
  // kUint8, kFloat32, kFloat16 or kBFloat16. Halves are the float32 values, rounded as torch does.
  DType dtype = DType::kFloat32;
  // Height, width, channel in place of channel, height, width.
  bool channels_last = false;
  // Writes past the CPU's caches: faster where the whole batch would not fit in them.
  bool bypass_cache = false;
};

}  // namespace stoker

// Pillow's BoxBlur, and its GaussianBlur, which is three such blurs in a row.
#pragma once

#include <cstdint>
#include <optional>

#include "stoker/image/image.h"

namespace stoker {

// One pass along one axis. A box of a fractional radius takes a part of the next pixel on each
// side.
struct BlurBox {
  // Nothing for a radius that is negative, or too large for the kernel.
  static std::optional<BlurBox> of_radius(float radius);
  // The box of which `passes` together have this standard deviation.
  static std::optional<BlurBox> of_deviation(float deviation, int passes);

  int reach;       // whole pixels on each side
  int32_t inner;   // the weight of each of them, in 24 bits
  int32_t fringe;  // the weight of the next pixel on each side
};

// Blurs each column `passes` times, with the first and the last row repeated.
Image blur_columns(const Image& image, BlurBox box, int passes);

}  // namespace stoker

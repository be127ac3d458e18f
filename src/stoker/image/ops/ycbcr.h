// libjpeg's chroma upsampling and colour conversion, on the columns of a band.
#pragma once

#include <cstdint>

#include "stoker/image/ops/shuffle.h"

namespace stoker {

struct Upsampling {
  int step_x;  // pixels that a sample covers: 1 or 2, and not both 1
  int step_y;
  // The columns to upsample, and the first and last that exist as their neighbours.
  int first;
  int count;
  int leftmost;
  int rightmost;
};

// The triangle ("fancy") filter. Writes count * step_x columns of kBandRows samples. A column of
// `chroma` has kBandRows / step_y samples, and one more before and after them where step_y is 2.
void upsample(ConstLines chroma, const Upsampling& how, uint8_t* columns);

// From columns of kBandRows samples to a band. Reads and writes up to one column more.
void ycbcr_to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int columns,
                  uint8_t* band);

}  // namespace stoker

// Bilinear and bicubic values at the points of a warp, in Pillow's doubles.
#pragma once

#include "stoker/image/ops/warp.h"

namespace stoker {

// The columns of a row of the result whose points lie inside the source.
struct WarpRow {
  int y;
  int begin;
  int end;
};

// An image as four bytes a pixel, with its edges repeated, so that one load fetches a row of taps
// for all channels. It borrows the thread's buffer, so a thread has one at a time.
class Interpolator {
 public:
  // Throws UsageError for an image that is too large.
  explicit Interpolator(const Image& image);

  // The result has the image's channels. Leaves anything in the row's other columns.
  void write(const Warp& how, WarpRow row, Image& result) const;

 private:
  const uint8_t* origin_;
  int stride_;
};

}  // namespace stoker

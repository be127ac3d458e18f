#include "stoker/image/image.h"

#include "stoker/base/error.h"
#include "stoker/image/ops/shuffle.h"

namespace stoker {

Image::Image(Size size, int channels)
    : size_(size),
      channels_(channels),
      row_stride_(round_up(static_cast<size_t>(size.width), kRowAlignment)),
      pixels_(plane_stride() * static_cast<size_t>(channels) + kRowAlignment) {
  ensure(channels == 1 || channels == 3, "an image has one or three channels");
}

Image Image::from_interleaved(const uint8_t* pixels, Size size, int channels, int step) {
  Image image(size, channels);
  split_channels(pixels, step, size, {image.row(0, 0), image.row_stride()}, image.plane_stride());
  return image;
}

}  // namespace stoker

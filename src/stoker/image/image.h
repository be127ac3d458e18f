#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/base/bytes.h"
#include "stoker/image/geometry.h"

namespace stoker {

// The most pixels that an image may have, decoded or resized: 16,384 by 32,768.
constexpr int64_t kMaxPixels = int64_t{1} << 29;

// 8-bit pixels in memory, a plane a channel: one for grey, three for RGB. New pixels are
// uninitialized. Each row is aligned and padded to kRowAlignment bytes, and as many spare bytes
// follow the last, so a kernel may read a whole vector from any pixel and write whole aligned ones.
class Image {
 public:
  static constexpr size_t kRowAlignment = Bytes::kAlignment;

  Image() = default;
  Image(Size size, int channels);

  // From rows of pixels that each hold `step` bytes, of which the first `channels` are kept.
  // `step` equals `channels`, or is 4 where that is 3.
  static Image from_interleaved(const uint8_t* pixels, Size size, int channels, int step);

  Size size() const { return size_; }
  int width() const { return size_.width; }
  int height() const { return size_.height; }
  int channels() const { return channels_; }
  size_t row_stride() const { return row_stride_; }
  size_t plane_stride() const { return row_stride_ * static_cast<size_t>(size_.height); }

  uint8_t* row(int channel, int y) { return pixels_.data() + offset(channel, y); }
  const uint8_t* row(int channel, int y) const { return pixels_.data() + offset(channel, y); }

 private:
  size_t offset(int channel, int y) const {
    return static_cast<size_t>(channel) * plane_stride() + static_cast<size_t>(y) * row_stride_;
  }

  Size size_;
  int channels_ = 0;
  size_t row_stride_ = 0;
  Bytes pixels_;
};

}  // namespace stoker

// Pictures for tests, drawn with integer arithmetic from a seed, and libjpeg's own view of them.
#pragma once

#include <cstdint>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/image/image.h"

namespace stoker::test {

// Packed pixels, row by row.
struct Pixels {
  Size size;
  int channels = 3;
  std::vector<uint8_t> bytes;

  uint8_t at(int x, int y, int channel) const {
    return bytes[(static_cast<size_t>(y) * size.width + x) * channels + channel];
  }
  Image image() const { return Image::from_interleaved(bytes.data(), size, channels, channels); }
  bool operator==(const Pixels&) const = default;
};

// Gradients, flat areas, hard edges and noise.
Pixels draw(Size size, uint64_t seed, int channels = 3);

struct JpegOptions {
  int quality = 90;
  int luma_x = 2;  // sampling factors; chroma's are 1
  int luma_y = 2;
  bool progressive = false;
  int restart_interval = 0;
  bool own_codes = false;  // Huffman codes made for this picture
};

Bytes encode_jpeg(const Pixels& pixels, const JpegOptions& options = {});
Bytes encode_png(const Pixels& pixels);

Bytes make_jpeg(Size size, uint64_t seed);
Bytes make_png(Size size, uint64_t seed);

// The whole image as RGB, by libjpeg's defaults, which are Pillow's.
Pixels decode_with_libjpeg(ByteView jpeg);

}  // namespace stoker::test

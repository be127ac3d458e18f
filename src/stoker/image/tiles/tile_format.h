// What the encoder and the decoder of tiles share. docs/formats/tiles.md is the specification.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "stoker/base/bytes.h"
#include "stoker/image/geometry.h"

namespace stoker::tiles {

constexpr uint8_t kVersion = 1;

constexpr int kSide = 32;  // in samples: four JPEG blocks
constexpr int kBlocks = 16;
constexpr int kCoefficients = 64;

// The count of coefficients and the DC base.
constexpr size_t kTileHeaderBytes = 3;

// A block's dequantized coefficients have at most this Euclidean norm. The decoder's 16-bit lanes
// rely on it, as do libjpeg-turbo's.
constexpr int kMaxNorm = 2040;

// For each place in JPEG's zigzag order, the index in a block's rows: 8 * v + u.
constexpr std::array<uint8_t, kCoefficients> kZigzag = [] {
  std::array<uint8_t, kCoefficients> order{};
  size_t place = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int v = diagonal % 2 == 1 ? step : diagonal - step;
      const int u = diagonal - v;
      if (u < 8 && v < 8) order[place++] = static_cast<uint8_t>(8 * v + u);
    }
  }
  return order;
}();

// libjpeg's accurate integer IDCT as a matrix with 13 fraction bits: output k is the sum of
// kIdct[k][i] * input i. Output 7 - k is the same with the odd inputs negated.
constexpr int kIdct[4][8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                             {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                             {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                             {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}};

using Quantization = std::array<uint16_t, kCoefficients>;  // in zigzag order

// A tile's blocks, down each column and then across. Each is quantized coefficients in zigzag
// order, aligned for vectors, or null for a block of zeros.
using Blocks = std::array<const int16_t*, kBlocks>;

// The start of a file, as stored. A Quantization for each component follows it.
struct Header {
  std::array<char, 4> magic = {'\x89', 'S', 'T', 'L'};
  uint8_t version = kVersion;
  uint8_t components = 0;     // Y, or Y, Cb and Cr
  uint8_t chroma_step_x = 1;  // pixels that one chroma sample covers: 1 or 2
  uint8_t chroma_step_y = 1;
  uint16_t width = 0;
  uint16_t height = 0;

  Size samples(int component) const {
    if (component == 0) return {width, height};
    return {divide_up<int>(width, chroma_step_x), divide_up<int>(height, chroma_step_y)};
  }
  Size tiles(int component) const {
    const Size size = samples(component);
    return {divide_up(size.width, kSide), divide_up(size.height, kSide)};
  }
  size_t quantization_offset(int component) const {
    return sizeof(Header) + static_cast<size_t>(component) * sizeof(Quantization);
  }
  // Where the offset of a row of tiles is stored.
  size_t directory_offset(int component, int row) const {
    for (int earlier = 0; earlier < component; ++earlier) row += tiles(earlier).height;
    return quantization_offset(components) + static_cast<size_t>(row) * sizeof(uint32_t);
  }
  size_t directory_end() const { return directory_offset(components, 0); }
};
static_assert(sizeof(Header) == 12);

}  // namespace stoker::tiles

// Kernels that move bytes and compute nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/image/geometry.h"

namespace stoker {

// Runs of bytes at equal distances: the rows of a plane, or the columns of a band.
template <class Byte>
struct BasicLines {
  template <class Stride>
  BasicLines(Byte* first_line, Stride distance)
      : first(first_line), stride(static_cast<ptrdiff_t>(distance)) {}

  Byte* operator[](ptrdiff_t line) const { return first + line * stride; }

  Byte* first;
  ptrdiff_t stride;  // negative where they run backwards
};
using Lines = BasicLines<uint8_t>;
using ConstLines = BasicLines<const uint8_t>;

constexpr size_t kTransposeLines = 32;
constexpr size_t kTransposeBytes = 16;

// Byte j of line i becomes byte i of line j. The counts are multiples of the constants above.
void transpose(ConstLines from, size_t lines, size_t bytes, Lines to);

// From packed pixels of `step` bytes (1, 3 or 4) to one or three planes; a fourth byte is dropped.
void split_channels(const uint8_t* pixels, int step, Size size, Lines plane, size_t plane_stride);

// From one row of three planes to packed pixels.
void join_channels(const uint8_t* row, ptrdiff_t plane_stride, size_t width, uint8_t* pixels);

// Copies each row back to front.
void mirror(ConstLines from, Size size, Lines to);

}  // namespace stoker

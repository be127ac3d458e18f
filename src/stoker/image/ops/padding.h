#pragma once

#include <array>
#include <cstdint>

#include "stoker/image/image.h"

namespace stoker {

// NumPy's names. For a row a b c, the two pixels to the left are:
enum class PaddingMode : uint8_t {
  kConstant,   // the fill
  kEdge,       // a a
  kReflect,    // c b
  kSymmetric,  // b a
};

// A value for each channel; one channel takes the first.
using Colour = std::array<uint8_t, 3>;

// The pixels of `box`, which may reach outside the image.
Image extend(const Image& image, Box box, PaddingMode mode, Colour fill);

// A part of an image of `size` that extend() makes the same pixels from, once `box` is moved with
// it.
Box part_to_extend(Size size, Box box, PaddingMode mode);

}  // namespace stoker

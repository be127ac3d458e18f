// Kernels that change values and move nothing, each with Pillow's arithmetic.
#pragma once

#include <array>
#include <cstdint>

#include "stoker/image/image.h"

namespace stoker {

using ByteTable = std::array<uint8_t, 256>;

// Replaces each value of a channel by its entry.
void look_up(Image& image, int channel, const ByteTable& table);

// convert("L"), from three channels.
Image grey_of(const Image& image);

// Image.blend(base, image, factor). The base has the image's size, and its channels or one.
void blend(const Image& base, Image& image, float factor);

// ImageFilter.SMOOTH, which keeps the outermost pixels.
Image smooth(const Image& image);

// convert("HSV") and convert("RGB"), on three channels.
void rgb_to_hsv(Image& image);
void hsv_to_rgb(Image& image);

// Converts three channels to HSV, adds to the hue modulo 256, and converts back, in one pass.
void shift_hue(Image& image, uint8_t shift);

}  // namespace stoker

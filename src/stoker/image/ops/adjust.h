// torchvision's functions of these names, as they act on Pillow images. Each changes one or three
// channels in place, and gives a grey image the same values in either form.
#pragma once

#include <array>

#include "stoker/image/image.h"

namespace stoker {

// How often each value occurs in a channel.
std::array<uint32_t, 256> histogram_of(const Image& image, int channel);

// A factor of 1 changes nothing.
void adjust_brightness(Image& image, double factor);
void adjust_contrast(Image& image, double factor);
void adjust_saturation(Image& image, double factor);
void adjust_sharpness(Image& image, double factor);

// From -0.5 to 0.5. Even 0 changes colours a little.
void adjust_hue(Image& image, double turns);

void posterize(Image& image, int bits);
// Inverts the values that reach the threshold.
void solarize(Image& image, double threshold);
void autocontrast(Image& image);
void equalize(Image& image);

}  // namespace stoker

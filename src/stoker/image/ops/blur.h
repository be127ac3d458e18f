#pragma once

#include "stoker/image/image.h"

namespace stoker {

// A Gaussian cut off at `kernel`, whose sides are odd, with the image reflected at its edges. Half
// the kernel, rounded down, is smaller than the image.
Image gaussian_blur(const Image& image, Size kernel, double sigma);

}  // namespace stoker

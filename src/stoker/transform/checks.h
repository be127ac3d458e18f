// What many transforms ask of their arguments and input. Each throws UsageError naming `step`.
#pragma once

#include <string_view>

#include "stoker/transform/canvas.h"

namespace stoker {

// The most that a side or a padding may be, so that sums of them fit an int.
constexpr int kMaxSide = 1 << 24;

int checked_side(int side, std::string_view step);
Size checked_size(Size size, std::string_view step);
double checked_probability(double p, std::string_view step);

// For steps whose arithmetic is Pillow's: torchvision computes other values on tensors.
void require_image(const Canvas& canvas, std::string_view step);

}  // namespace stoker

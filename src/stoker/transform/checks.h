// What many transforms ask of their arguments and input. Each throws UsageError naming `step`.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "stoker/transform/canvas.h"

namespace stoker {

// The most that a side or a padding may be, so that sums of them fit an int.
constexpr int kMaxSide = 1 << 24;

// The least and the most of a random parameter.
using Range = std::pair<double, double>;

// One value, or one for each channel.
using Fill = std::vector<double>;

int checked_side(int side, std::string_view step);
Size checked_size(Size size, std::string_view step);
double checked_probability(double p, std::string_view step);
double checked_number(double value, Range limits, std::string_view step, std::string_view name);
Range checked_range(Range range, Range limits, std::string_view step, std::string_view name);
Fill checked_fill(Fill fill, std::string_view step, std::string_view name = "fill");

// A value for each of the canvas's channels.
std::vector<float> values_of(const Fill& fill, const Canvas& canvas, std::string_view step);
// Like Pillow, it drops fractions and clamps to a byte.
Colour colour_of(const Fill& fill, const Canvas& canvas, std::string_view step);

// For steps whose arithmetic is Pillow's: torchvision computes other values on tensors.
void require_image(Form form, std::string_view step);
// torch wraps a value that does not fit a tensor of bytes, in a way that depends on the CPU.
void require_bytes(const Fill& fill, std::string_view step);

}  // namespace stoker

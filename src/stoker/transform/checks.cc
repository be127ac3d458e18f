#include "stoker/transform/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace stoker {
namespace {

void check_channels(const Fill& fill, const Canvas& canvas, std::string_view step) {
  if (fill.size() != 1 && std::ssize(fill) != canvas.shape().channels) {
    throw UsageError(fmt::format("{} got a fill of {} values for an image of {} channels.", step,
                                 fill.size(), canvas.shape().channels));
  }
}

}  // namespace

int checked_side(int side, std::string_view step) {
  if (side < 1 || side > kMaxSide) {
    throw UsageError(
        fmt::format("{} got a size of {}; it must be from 1 to {}.", step, side, kMaxSide));
  }
  return side;
}

Size checked_size(Size size, std::string_view step) {
  return {checked_side(size.width, step), checked_side(size.height, step)};
}

double checked_probability(double p, std::string_view step) {
  if (p >= 0 && p <= 1) return p;
  throw UsageError(fmt::format("{} got p={}; a probability is from 0 to 1.", step, p));
}

double checked_number(double value, Range limits, std::string_view step, std::string_view name) {
  if (value >= limits.first && value <= limits.second) return value;
  throw UsageError(fmt::format("{} got {}={}; it must be from {} to {}.", step, name, value,
                               limits.first, limits.second));
}

Range checked_range(Range range, Range limits, std::string_view step, std::string_view name) {
  const auto [least, most] = range;
  if (limits.first <= least && least <= most && most <= limits.second) return range;
  throw UsageError(fmt::format("{} got {}=({}, {}); it must be (least, most), from {} to {}.", step,
                               name, least, most, limits.first, limits.second));
}

Fill checked_fill(Fill fill, std::string_view step, std::string_view name) {
  if ((fill.size() != 1 && fill.size() != 3) ||
      !std::ranges::all_of(fill, [](double value) { return std::isfinite(value); })) {
    throw UsageError(fmt::format("{}'s {} must be one finite number, or three.", step, name));
  }
  return fill;
}

std::vector<float> values_of(const Fill& fill, const Canvas& canvas, std::string_view step) {
  check_channels(fill, canvas, step);
  std::vector<float> values(canvas.shape().channels);
  for (size_t c = 0; c < values.size(); ++c) values[c] = static_cast<float>(fill[c % fill.size()]);
  return values;
}

Colour colour_of(const Fill& fill, const Canvas& canvas, std::string_view step) {
  check_channels(fill, canvas, step);
  Colour colour{};
  for (size_t c = 0; c < colour.size(); ++c) {
    colour[c] = static_cast<uint8_t>(std::clamp(fill[c % fill.size()], 0.0, 255.0));
  }
  return colour;
}

void require_image(Form form, std::string_view step) {
  if (form.stage != Form::Stage::kImage) {
    throw UsageError(fmt::format(
        "{} needs an image, since torchvision computes other values on tensors; put it before "
        "ToTensor, PILToTensor or ToImage.",
        step));
  }
}

void require_bytes(const Fill& fill, std::string_view step) {
  if (!std::ranges::all_of(fill,
                           [](double v) { return v >= 0 && v <= 255 && v == std::floor(v); })) {
    throw UsageError(fmt::format("{} can fill bytes only with whole numbers from 0 to 255.", step));
  }
}

}  // namespace stoker

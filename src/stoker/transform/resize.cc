#include "stoker/transform/resize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

// side * numerator / denominator, rounded down.
int scaled(int side, int numerator, int denominator) {
  return static_cast<int>(std::min<int64_t>(int64_t{side} * numerator / denominator, INT32_MAX));
}

}  // namespace

Resize::Resize(Size size, Filter filter)
    : ImageTransform("Resize"), size_(checked_size(size, name())), filter_(filter) {}

Resize::Resize(int short_side, Filter filter, std::optional<int> max_side)
    : ImageTransform("Resize"),
      short_side_(checked_side(short_side, name())),
      max_side_(max_side),
      filter_(filter) {
  if (max_side && *max_side <= short_side) {
    throw UsageError(fmt::format("Resize got max_size={}; it must be more than size={}.", *max_side,
                                 short_side));
  }
}

Size Resize::size_for(Size image) const {
  if (size_) return *size_;
  int shorter = short_side_;
  int longer =
      scaled(short_side_, std::max(image.width, image.height), std::min(image.width, image.height));
  if (max_side_ && longer > *max_side_) {
    shorter = scaled(*max_side_, shorter, longer);
    longer = *max_side_;
  }
  return image.width <= image.height ? Size{shorter, longer} : Size{longer, shorter};
}

void Resize::change(Canvas& canvas, Key /*key*/) const {
  canvas.resize(size_for(canvas.size()), filter_);
}

ResizeLongSide::ResizeLongSide(int side, Filter filter)
    : ImageTransform("Resize"), side_(checked_side(side, name())), filter_(filter) {}

void ResizeLongSide::change(Canvas& canvas, Key /*key*/) const {
  const auto [width, height] = canvas.size();
  const int longer = std::max(width, height);
  canvas.resize({scaled(side_, width, longer), scaled(side_, height, longer)}, filter_);
}

RandomResizedCrop::RandomResizedCrop(Size size, Range scale, Range ratio, Filter filter)
    : ImageTransform("RandomResizedCrop"),
      size_(checked_size(size, name())),
      scale_(checked_range(scale, {0, 1e9}, name(), "scale")),
      ratio_(checked_range(ratio, {1e-9, 1e9}, name(), "ratio")),
      log_ratio_(portable_log(ratio.first), portable_log(ratio.second)),
      filter_(filter) {}

Box RandomResizedCrop::draw(Size image, Key key) const {
  Random random(key);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        static_cast<double>(image.area()) * random.uniform(scale_.first, scale_.second);
    const double ratio = portable_exp(random.uniform(log_ratio_.first, log_ratio_.second));
    const int width = round_half_even(std::sqrt(area * ratio));
    const int height = round_half_even(std::sqrt(area / ratio));
    if (width > 0 && width <= image.width && height > 0 && height <= image.height) {
      return draw_box(random, {width, height}, image);
    }
  }
  // Nothing fitted: the largest central crop of an allowed ratio.
  Size size = image;
  const double ratio = static_cast<double>(image.width) / image.height;
  if (ratio < ratio_.first) {
    size.height = std::max(round_half_even(image.width / ratio_.first), 1);
  } else if (ratio > ratio_.second) {
    size.width = std::max(round_half_even(image.height * ratio_.second), 1);
  }
  return {(image.width - size.width) / 2, (image.height - size.height) / 2, size.width,
          size.height};
}

void RandomResizedCrop::change(Canvas& canvas, Key key) const {
  canvas.crop(draw(canvas.size(), key));
  canvas.resize(size_, filter_);
}

}  // namespace stoker

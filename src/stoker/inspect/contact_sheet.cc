#include "stoker/inspect/contact_sheet.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stoker/base/error.h"
#include "stoker/image/encode.h"
#include "stoker/image/source.h"

namespace stoker::inspect {
namespace {

constexpr size_t kGap = 2;

uint8_t byte_of(float value) {
  return std::isnan(value) ? 0
                           : static_cast<uint8_t>(std::lround(std::clamp(value, 0.F, 1.F) * 255));
}

}  // namespace

Bytes contact_sheet(std::span<const float> values, Shape shape) {
  if (values.empty() || (shape.channels != 1 && shape.channels != 3)) {
    throw UsageError(
        fmt::format("A preview needs images of 1 or 3 channels, not of shape [{}, {}, {}].",
                    shape.channels, shape.height, shape.width));
  }
  const size_t count = values.size() / shape.elements();
  const auto columns = static_cast<size_t>(std::ceil(std::sqrt(count)));
  const size_t width = kGap + columns * (shape.width + kGap);
  const size_t height = kGap + divide_up(count, columns) * (shape.height + kGap);
  if (std::max(width, height) > kMaxImageSide || width * height > kMaxPixels) {
    throw UsageError(fmt::format("A sheet of {} by {} pixels is too large. Use a smaller batch.",
                                 width, height));
  }
  Image sheet({static_cast<int>(width), static_cast<int>(height)}, 3);
  std::fill_n(sheet.row(0, 0), 3 * sheet.plane_stride(), 255);
  for (size_t i = 0; i < count; ++i) {
    const size_t left = kGap + i % columns * (shape.width + kGap);
    const size_t top = kGap + i / columns * (shape.height + kGap);
    for (int c = 0; c < 3; ++c) {
      const float* value =
          &values[(i * shape.channels + c % shape.channels) * shape.height * shape.width];
      for (size_t y = top; y < top + shape.height; ++y, value += shape.width) {
        std::transform(value, value + shape.width, sheet.row(c, static_cast<int>(y)) + left,
                       byte_of);
      }
    }
  }
  return to_png(sheet);
}

}  // namespace stoker::inspect

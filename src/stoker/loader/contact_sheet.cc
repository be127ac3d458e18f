#include "stoker/loader/contact_sheet.h"

#include <fmt/format.h>
#include <png.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "stoker/base/error.h"

namespace stoker {
namespace {

constexpr size_t kGap = 2;

Bytes encode_png(const std::vector<uint8_t>& rgb, size_t width, size_t height) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = width;
  image.height = height;
  image.format = PNG_FORMAT_RGB;
  image.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  Bytes file(size);
  if (png_image_write_to_memory(&image, file.data(), &size, 0, rgb.data(), 0, nullptr) == 0) {
    throw UsageError(
        fmt::format("A sheet of {} by {} pixels cannot be written: {}. Use a smaller batch.", width,
                    height, image.message));
  }
  file.resize(size);
  return file;
}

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
  std::vector<uint8_t> rgb(3 * width * height, 255);
  for (size_t i = 0; i < count; ++i) {
    const size_t left = kGap + i % columns * (shape.width + kGap);
    const size_t top = kGap + i / columns * (shape.height + kGap);
    for (int c = 0; c < 3; ++c) {
      const float* value =
          &values[(i * shape.channels + c % shape.channels) * shape.height * shape.width];
      for (size_t y = top; y < top + shape.height; ++y) {
        for (size_t x = left; x < left + shape.width; ++x)
          rgb[3 * (y * width + x) + c] = byte_of(*value++);
      }
    }
  }
  return encode_png(rgb, width, height);
}

}  // namespace stoker

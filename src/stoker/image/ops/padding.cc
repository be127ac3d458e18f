#include "stoker/image/ops/padding.h"

#include <algorithm>
#include <vector>

namespace stoker {
namespace {

// Which of `count` samples stands at a position outside them. Not for kConstant.
int mirror_image(int position, int count, PaddingMode mode) {
  if (mode == PaddingMode::kEdge || count == 1) return std::clamp(position, 0, count - 1);
  const int period = mode == PaddingMode::kReflect ? 2 * count - 2 : 2 * count;
  const int phase = (position % period + period) % period;
  if (phase < count) return phase;
  return mode == PaddingMode::kReflect ? period - phase : period - 1 - phase;
}

// The first sample and the count that positions from `first` to `end` draw on.
std::pair<int, int> reach(int first, int end, int count, PaddingMode mode) {
  const bool mirrors = mode == PaddingMode::kReflect || mode == PaddingMode::kSymmetric;
  const int low = mirrors && end > count ? std::min(first, 2 * count - end - 1) : first;
  const int high = mirrors && first < 0 ? std::max(end - 1, -first) : end - 1;
  const int start = std::clamp(low, 0, count - 1);
  return {start, std::clamp(high, 0, count - 1) - start + 1};
}

}  // namespace

Box part_to_extend(Size size, Box box, PaddingMode mode) {
  const auto [left, width] = reach(box.left, box.right(), size.width, mode);
  const auto [top, height] = reach(box.top, box.bottom(), size.height, mode);
  return {left, top, width, height};
}

Image extend(const Image& image, Box box, PaddingMode mode, Colour fill) {
  Image result(box.size(), image.channels());
  // The result's columns from `begin` to `end` lie over the image.
  const int begin = std::clamp(-box.left, 0, box.width);
  const int end = std::clamp(image.width() - box.left, begin, box.width);
  const bool constant = mode == PaddingMode::kConstant;
  std::vector<std::pair<int, int>> copies;  // to and from, for the other columns
  for (int x = 0; x < box.width && !constant; ++x) {
    if (x < begin || x >= end) {
      copies.emplace_back(x, mirror_image(box.left + x, image.width(), mode));
    }
  }

  for (int c = 0; c < image.channels(); ++c) {
    if (constant) std::memset(result.row(c, 0), fill[c], result.plane_stride());
    for (int y = 0; y < box.height; ++y) {
      int source = box.top + y;
      if (source < 0 || source >= image.height()) {
        if (constant) continue;
        source = mirror_image(source, image.height(), mode);
      }
      const uint8_t* from = image.row(c, source);
      uint8_t* to = result.row(c, y);
      if (begin < end) std::memcpy(to + begin, from + (box.left + begin), end - begin);
      for (const auto& [x, source_x] : copies) to[x] = from[source_x];
    }
  }
  return result;
}

}  // namespace stoker

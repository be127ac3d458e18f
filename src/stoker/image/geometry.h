#pragma once

#include <algorithm>
#include <cstdint>

namespace stoker {

struct Size {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

// A rectangle of pixels. right() and bottom() lie just outside it.
struct Box {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;

  static Box of(Size size) { return {0, 0, size.width, size.height}; }

  int right() const { return left + width; }
  int bottom() const { return top + height; }
  Size size() const { return {width, height}; }
  bool inside(Size size) const {
    return left >= 0 && top >= 0 && width <= size.width - left && height <= size.height - top;
  }
  Box moved(int across, int down) const { return {left + across, top + down, width, height}; }
  // The pixels that both boxes have. Its width or height is 0 if there are none.
  Box overlap(Box other) const {
    const int x = std::max(left, other.left);
    const int y = std::max(top, other.top);
    return {x, y, std::max(std::min(right(), other.right()) - x, 0),
            std::max(std::min(bottom(), other.bottom()) - y, 0)};
  }
  bool operator==(const Box&) const = default;
};

}  // namespace stoker

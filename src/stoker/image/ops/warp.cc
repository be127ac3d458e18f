#include "stoker/image/ops/warp.h"

#include <cmath>
#include <vector>

#include "stoker/image/ops/interpolate.h"

namespace stoker {
namespace {

bool within(double position, int count) { return position >= 0 && position < count; }

// A straight line enters and leaves the source once.
template <class Inside>
WarpRow row_where(Inside inside, int y, int width) {
  WarpRow row = {y, 0, width};
  while (row.begin < row.end && !inside(row.begin)) ++row.begin;
  while (row.begin < row.end && !inside(row.end - 1)) --row.end;
  return row;
}

void fill_around(WarpRow row, Colour fill, Image& result) {
  for (int c = 0; c < result.channels(); ++c) {
    std::memset(result.row(c, row.y), fill[c], row.begin);
    std::memset(result.row(c, row.y) + row.end, fill[c], result.width() - row.end);
  }
}

void interpolate(const Image& image, const Warp& how, Image& result) {
  const Interpolator interpolator(image);
  for (int y = 0; y < result.height(); ++y) {
    const auto inside = [&](int x) {
      return within(how.map.x(x + 0.5, y + 0.5), image.width()) &&
             within(how.map.y(x + 0.5, y + 0.5), image.height());
    };
    const WarpRow row = row_where(inside, y, result.width());
    interpolator.write(how, row, result);
    fill_around(row, how.fill, result);
  }
}

// Copies to each column of the row the pixel at the offset that `offset_of` gives for it.
template <class Offset>
void pick(const Image& image, WarpRow row, Offset offset_of, Image& result) {
  const uint8_t* from = image.row(0, 0);
  uint8_t* to = result.row(0, row.y);
  if (image.channels() == 1) {
    for (int x = row.begin; x < row.end; ++x) to[x] = from[offset_of(x)];
    return;
  }
  const size_t from_plane = image.plane_stride();
  const size_t to_plane = result.plane_stride();
  for (int x = row.begin; x < row.end; ++x) {
    const uint8_t* pixel = from + offset_of(x);
    for (size_t c = 0; c < 3; ++c) to[c * to_plane + x] = pixel[c * from_plane];
  }
}

// A LinearMap from the numbers of pixels, with 16 bits of fraction.
struct FixedMap {
  explicit FixedMap(const LinearMap& map)
      : by_x(fixed(map.by_x)),
        by_y(fixed(map.by_y)),
        offset(fixed(map.offset + map.by_x * 0.5 + map.by_y * 0.5)) {}

  static int64_t fixed(double value) {
    return static_cast<int64_t>(std::floor(value * 65536 + 0.5));
  }
  // A position before the first pixel comes out very large.
  size_t operator()(int x, int y) const { return (by_x * x + by_y * y + offset) >> 16; }

  int64_t by_x;
  int64_t by_y;
  int64_t offset;
};

void pick_in_fixed_point(const Image& image, const Warp& how, Image& result) {
  const FixedMap column(how.map.x);
  const FixedMap line(how.map.y);
  const size_t stride = image.row_stride();
  for (int y = 0; y < result.height(); ++y) {
    const auto inside = [&](int x) {
      return std::cmp_less(column(x, y), image.width()) &&
             std::cmp_less(line(x, y), image.height());
    };
    const auto offset_of = [=](int x) { return line(x, y) * stride + column(x, y); };
    const WarpRow row = row_where(inside, y, result.width());
    if (column.by_x == 65536 && line.by_x == 0 && row.begin < row.end) {
      for (int c = 0; c < image.channels(); ++c) {
        std::memcpy(result.row(c, y) + row.begin, image.row(c, 0) + offset_of(row.begin),
                    row.end - row.begin);
      }
    } else {
      pick(image, row, offset_of, result);
    }
    fill_around(row, how.fill, result);
  }
}

// Pillow adds up the steps from pixel to pixel, so their rounding errors are part of the result.
void pick_by_steps(const Image& image, const Warp& how, Image& result) {
  const auto [across, down] = how.map;
  std::pair start = {across.offset + across.by_y * 0.5 + across.by_x * 0.5,
                     down.offset + down.by_y * 0.5 + down.by_x * 0.5};
  std::vector<std::pair<double, double>> points(result.width());
  const auto inside = [&](int x) {
    return within(points[x].first, image.width()) && within(points[x].second, image.height());
  };
  const auto offset_of = [&](int x) {
    return static_cast<int64_t>(points[x].second) * image.row_stride() +
           static_cast<int64_t>(points[x].first);
  };
  for (int y = 0; y < result.height(); ++y) {
    std::pair next = start;
    for (auto& point : points) {
      point = next;
      next = {next.first + across.by_x, next.second + down.by_x};
    }
    const WarpRow row = row_where(inside, y, result.width());
    pick(image, row, offset_of, result);
    fill_around(row, how.fill, result);
    start = {start.first + across.by_y, start.second + down.by_y};
  }
}

bool uses_fixed_point(const Warp& how) {
  if (how.map.x.by_y == 0 && how.map.y.by_x == 0) return false;
  for (const int x : {0, how.size.width}) {
    for (const int y : {0, how.size.height}) {
      if (std::abs(how.map.x(x, y)) >= 32768 || std::abs(how.map.y(x, y)) >= 32768) return false;
    }
  }
  return true;
}

}  // namespace

Image warp(const Image& image, const Warp& how) {
  Image result(how.size, image.channels());
  if (how.filter != Filter::kNearest) {
    interpolate(image, how, result);
  } else if (uses_fixed_point(how)) {
    pick_in_fixed_point(image, how, result);
  } else {
    pick_by_steps(image, how, result);
  }
  return result;
}

}  // namespace stoker

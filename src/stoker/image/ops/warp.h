// Pillow's Image.transform with AFFINE.
#pragma once

#include "stoker/image/ops/filter.h"
#include "stoker/image/ops/padding.h"

namespace stoker {

// One coordinate in the source, from a point of the result. Pixels have their centres at halves.
struct LinearMap {
  double by_x = 0;
  double by_y = 0;
  double offset = 0;

  double operator()(double x, double y) const { return by_x * x + by_y * y + offset; }
};

struct AffineMap {
  LinearMap x = {1, 0, 0};
  LinearMap y = {0, 1, 0};
};

struct Warp {
  AffineMap map;  // finite
  Size size;      // of the result
  Filter filter;  // kNearest, kBilinear or kBicubic
  Colour fill;    // for points outside the source
};

// Throws UsageError for an image that is too large.
Image warp(const Image& image, const Warp& how);

}  // namespace stoker

// Interpolated values are rounded down, so the last place of a coefficient can show. Each formula
// here rounds where Pillow's or torchvision's does.
#include "stoker/transform/warping.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "stoker/image/ops/warp.h"
#include "stoker/math/rounded_trig.h"

namespace stoker {
namespace {

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

bool is_whole(double offset) { return offset == std::floor(offset) && std::abs(offset) < kMaxSide; }

void warp_canvas(Canvas& canvas, const Warp& how) {
  const auto [x, y] = how.map;
  const bool keeps_axes = x.by_x == 1 && x.by_y == 0 && y.by_x == 0 && y.by_y == 1;
  if (keeps_axes && is_whole(x.offset) && is_whole(y.offset)) {
    const Box box = {static_cast<int>(x.offset), static_cast<int>(y.offset), how.size.width,
                     how.size.height};
    return canvas.crop(box, PaddingMode::kConstant, how.fill);
  }
  check_result_size(how.size);
  canvas.set_pixels(warp(canvas.pixels_for(how.fill), how), canvas.shape().channels);
}

// Pillow only moves pixels for these. False for the other rotations.
bool turn_by_quarters(Canvas& canvas, double angle, bool expand) {
  const auto [width, height] = canvas.size();
  if (angle == 180) {
    canvas.flip_horizontally();
    canvas.flip_vertically();
  } else if ((angle == 90 || angle == 270) && (expand || width == height)) {
    const AffineMap left = {{0, -1, static_cast<double>(width)}, {1, 0, 0}};
    const AffineMap right = {{0, 1, 0}, {-1, 0, static_cast<double>(height)}};
    warp_canvas(canvas, {angle == 90 ? left : right, {height, width}, Filter::kNearest, {}});
  } else {
    return angle == 0;
  }
  return true;
}

// How many pixels one coordinate spans over the corners of an image.
int extent(const LinearMap& map, Size size) {
  const auto [least, most] = std::minmax(
      {map(0, 0), map(size.width, 0), map(0, size.height), map(size.width, size.height)});
  return static_cast<int>(std::ceil(most) - std::floor(least));
}

// Puts the result's origin where this point was.
void move_origin(AffineMap& map, double x, double y) {
  map.x.offset = map.x(x, y);
  map.y.offset = map.y(x, y);
}

// Moves the origin, and counts the source from `centre`.
void anchor(AffineMap& map, Pair centre, Pair translation) {
  move_origin(map, -centre.first - translation.first, -centre.second - translation.second);
  map.x.offset += centre.first;
  map.y.offset += centre.second;
}

Pair middle_of(Size size) { return {size.width / 2.0, size.height / 2.0}; }

}  // namespace

Sampling::Sampling(Filter filter, Fill fill, std::string_view step)
    : filter_(filter), fill_(checked_fill(std::move(fill), step)), step_(step) {
  if (filter == Filter::kLanczos) {
    throw UsageError(
        fmt::format("{}'s interpolation must be NEAREST, BILINEAR or BICUBIC, not LANCZOS.", step));
  }
}

void rotate(Canvas& canvas, const Rotation& rotation, const Sampling& sampling) {
  const Colour fill = sampling.colour(canvas);
  double angle = std::fmod(rotation.angle, 360);
  if (angle < 0) angle += 360;
  if (!rotation.centre && turn_by_quarters(canvas, angle, rotation.expand)) return;

  const double cosine = round_to_15_decimals(rounded_cos(-radians(angle)));
  const double sine = round_to_15_decimals(rounded_sin(-radians(angle)));
  AffineMap map = {{cosine, sine, 0}, {-sine, cosine, 0}};
  const Size before = canvas.size();
  anchor(map, rotation.centre.value_or(middle_of(before)), {0, 0});
  Size size = before;
  if (rotation.expand) {
    size = {extent(map.x, before), extent(map.y, before)};
    move_origin(map, (before.width - size.width) / 2.0, (before.height - size.height) / 2.0);
  }
  warp_canvas(canvas, {map, size, sampling.filter(), fill});
}

void affine(Canvas& canvas, const Affine& how, const Sampling& sampling) {
  const double angle = radians(how.angle);
  const double shear_y = radians(how.shear.second);
  const double cosine = rounded_cos(angle - shear_y);
  const double sine = rounded_sin(angle - shear_y);
  const double slope = rounded_tan(radians(how.shear.first));
  const double stretch = rounded_cos(shear_y);
  // The inverse of a rotation after two shears, whose determinant is 1.
  AffineMap map = {{(rounded_cos(angle) - sine * slope / stretch) / how.scale,
                    (rounded_sin(angle) + cosine * slope / stretch) / how.scale, 0},
                   {-sine / stretch / how.scale, cosine / stretch / how.scale, 0}};
  anchor(map, how.centre.value_or(middle_of(canvas.size())), how.translation);
  warp_canvas(canvas, {map, canvas.size(), sampling.filter(), sampling.colour(canvas)});
}

double shear_angle(double slope) { return rounded_atan(slope) * (180 / std::numbers::pi); }

}  // namespace stoker

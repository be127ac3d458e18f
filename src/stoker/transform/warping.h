// torchvision's rotate and affine functions, as they act on Pillow images. Angles are in degrees.
#pragma once

#include <optional>

#include "stoker/transform/checks.h"

namespace stoker {

// x and y.
using Pair = std::pair<double, double>;

// How a step that moves pixels makes the new ones.
class Sampling {
 public:
  // `step` is a literal. Throws UsageError.
  Sampling(Filter filter, Fill fill, std::string_view step);

  Filter filter() const { return filter_; }
  // Throws UsageError.
  Colour colour(const Canvas& canvas) const { return colour_of(fill_, canvas, step_); }

 private:
  Filter filter_;
  Fill fill_;
  std::string_view step_;
};

struct Rotation {
  double angle = 0;  // counter-clockwise
  bool expand = false;
  std::optional<Pair> centre = std::nullopt;
};

struct Affine {
  double angle = 0;  // clockwise
  Pair translation = {0, 0};
  double scale = 1;
  Pair shear = {0, 0};
  std::optional<Pair> centre = std::nullopt;
};

void rotate(Canvas& canvas, const Rotation& rotation, const Sampling& sampling);
void affine(Canvas& canvas, const Affine& how, const Sampling& sampling);

// The angle of a shear that moves each row this far against the one before: at most 1.
double shear_angle(double slope);

}  // namespace stoker

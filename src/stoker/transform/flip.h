#pragma once

#include "stoker/transform/checks.h"
#include "stoker/transform/transform.h"

namespace stoker {

class RandomHorizontalFlip final : public Transform {
 public:
  explicit RandomHorizontalFlip(double p = 0.5)
      : p_(checked_probability(p, "RandomHorizontalFlip")) {}

  bool draw(Key key) const { return Random(key).chance(p_); }
  void apply(Canvas& canvas, Key key) const override {
    if (draw(key)) canvas.flip_horizontally();
  }

 private:
  double p_;
};

class RandomVerticalFlip final : public Transform {
 public:
  explicit RandomVerticalFlip(double p = 0.5) : p_(checked_probability(p, "RandomVerticalFlip")) {}

  bool draw(Key key) const { return Random(key).chance(p_); }
  void apply(Canvas& canvas, Key key) const override {
    if (draw(key)) canvas.flip_vertically();
  }

 private:
  double p_;
};

}  // namespace stoker

#pragma once

#include "stoker/transform/transform.h"
#include "stoker/transform/warping.h"

namespace stoker {

class RandomRotation final : public ImageTransform {
 public:
  explicit RandomRotation(Range degrees, Filter filter = Filter::kNearest, bool expand = false,
                          std::optional<Pair> centre = std::nullopt, Fill fill = {0});

  Rotation draw(Key key) const;

 private:
  void change(Canvas& canvas, Key key) const override;

  Range degrees_;
  bool expand_;
  std::optional<Pair> centre_;
  Sampling sampling_;
};

struct AffineRanges {
  Range degrees = {0, 0};
  // The most, either way, as shares of the width and the height.
  Pair translation = {0, 0};
  Range scale = {1, 1};
  Range shear_x = {0, 0};
  Range shear_y = {0, 0};
};

class RandomAffine final : public ImageTransform {
 public:
  explicit RandomAffine(const AffineRanges& ranges, Filter filter = Filter::kNearest,
                        Fill fill = {0}, std::optional<Pair> centre = std::nullopt);

  Affine draw(Size image, Key key) const;

 private:
  void change(Canvas& canvas, Key key) const override;

  AffineRanges ranges_;
  std::optional<Pair> centre_;
  Sampling sampling_;
};

}  // namespace stoker

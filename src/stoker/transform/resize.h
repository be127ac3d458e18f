#pragma once

#include <optional>

#include "stoker/transform/checks.h"
#include "stoker/transform/transform.h"

namespace stoker {

class Resize final : public ImageTransform {
 public:
  explicit Resize(Size size, Filter filter = Filter::kBilinear);
  // Keeps the aspect ratio. The short side shrinks further if the long one would pass `max_side`.
  explicit Resize(int short_side, Filter filter = Filter::kBilinear,
                  std::optional<int> max_side = std::nullopt);

 private:
  void change(Canvas& canvas, Key key) const override;
  Size size_for(Size image) const;

  std::optional<Size> size_;
  int short_side_ = 0;
  std::optional<int> max_side_;
  Filter filter_;
};

// Keeps the aspect ratio: v2's Resize with size=None.
class ResizeLongSide final : public ImageTransform {
 public:
  explicit ResizeLongSide(int side, Filter filter = Filter::kBilinear);

 private:
  void change(Canvas& canvas, Key key) const override;

  int side_;
  Filter filter_;
};

class RandomResizedCrop final : public ImageTransform {
 public:
  // `scale` is the crop's share of the area, and `ratio` its width over its height.
  explicit RandomResizedCrop(Size size, Range scale = {0.08, 1.0}, Range ratio = {3.0 / 4, 4.0 / 3},
                             Filter filter = Filter::kBilinear);

  // The crop that apply() takes.
  Box draw(Size image, Key key) const;

 private:
  void change(Canvas& canvas, Key key) const override;

  Size size_;
  Range scale_;
  Range ratio_;
  Range log_ratio_;
  Filter filter_;
};

}  // namespace stoker

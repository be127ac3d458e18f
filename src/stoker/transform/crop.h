#pragma once

#include <vector>

#include "stoker/transform/transform.h"

namespace stoker {

// Pads with black where the image is smaller than the crop.
class CenterCrop final : public Transform {
 public:
  explicit CenterCrop(Size size);

  void apply(Canvas& canvas, Key key) const override;

 private:
  Size size_;
};

// Pixels to add on each side; a negative number cuts.
struct Padding {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  PaddingMode mode = PaddingMode::kConstant;
  // One value, or one for each channel. Like Pillow, it drops fractions and clamps to a byte.
  std::vector<double> fill = {0};
};

class RandomCrop final : public Transform {
 public:
  // With `pad_if_needed`, a side that is still too short is padded on both ends by what it lacks.
  explicit RandomCrop(Size size, Padding padding = {}, bool pad_if_needed = false);

  // The crop that apply() takes from an image of this size after all padding.
  Box draw(Size padded, Key key) const;
  void apply(Canvas& canvas, Key key) const override;

 private:
  Size size_;
  Padding padding_;
  bool pad_if_needed_;
};

}  // namespace stoker

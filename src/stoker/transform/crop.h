#pragma once

#include "stoker/transform/checks.h"
#include "stoker/transform/transform.h"

namespace stoker {

// Pads with 0 where the image is smaller than the crop.
class CenterCrop final : public Transform {
 public:
  explicit CenterCrop(Size size);

  Form after(Form form) const override;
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
  Fill fill = {0};
};

class Pad final : public Transform {
 public:
  explicit Pad(Padding padding);

  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;

 private:
  Padding padding_;
};

class RandomCrop final : public Transform {
 public:
  // With `pad_if_needed`, a side that is still too short is padded on both ends by what it lacks.
  explicit RandomCrop(Size size, Padding padding = {}, bool pad_if_needed = false);

  // The crop that apply() takes from an image of this size after all padding.
  Box draw(Size padded, Key key) const;
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;

 private:
  Size size_;
  Padding padding_;
  bool pad_if_needed_;
};

}  // namespace stoker

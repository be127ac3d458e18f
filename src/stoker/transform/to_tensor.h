#pragma once

#include <vector>

#include "stoker/transform/transform.h"

namespace stoker {

// Makes a tensor of floats from 0 to 1.
class ToTensor final : public Transform {
 public:
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;
};

// Makes a tensor of bytes.
class PILToTensor final : public Transform {
 public:
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;
};

// Like PILToTensor, but it lets a tensor through.
class ToImage final : public Transform {
 public:
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;
};

// v2's ToDtype and both versions' ConvertImageDtype. A tensor that has the type already is left
// alone.
class ToDtype final : public Transform {
 public:
  // kNone asks for bytes; the others say how bytes become floats.
  explicit ToDtype(ValueMap::Scale scale) : scale_(scale) {}

  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;

 private:
  ValueMap::Scale scale_;
};

class Normalize final : public Transform {
 public:
  // `mean` and `deviation` each have one value, or one for each channel.
  Normalize(const std::vector<double>& mean, const std::vector<double>& deviation);

  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;

 private:
  ValueMap::Normalization normalization_{};
  bool needs_three_channels_;
};

}  // namespace stoker

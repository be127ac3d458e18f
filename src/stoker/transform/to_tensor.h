#pragma once

#include <vector>

#include "stoker/transform/transform.h"

namespace stoker {

// Floats from 0 to 1.
class ToTensor final : public Transform {
 public:
  void apply(Canvas& canvas, Key key) const override;
};

// Bytes.
class PILToTensor final : public Transform {
 public:
  void apply(Canvas& canvas, Key key) const override;
};

class Normalize final : public Transform {
 public:
  // Each has one value, or one for each channel.
  Normalize(const std::vector<double>& mean, const std::vector<double>& deviation);

  void apply(Canvas& canvas, Key key) const override;

 private:
  ValueMap::Normalization normalization_{};
  bool needs_three_channels_;
};

}  // namespace stoker

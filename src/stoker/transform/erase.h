#pragma once

#include <optional>

#include "stoker/transform/checks.h"
#include "stoker/transform/transform.h"

namespace stoker {

class RandomErasing final : public Transform {
 public:
  // `scale` is the box's share of the area, and `ratio` its height over its width. Without a
  // `value`, the box is filled with standard normal noise.
  explicit RandomErasing(double p = 0.5, Range scale = {0.02, 0.33}, Range ratio = {0.3, 3.3},
                         std::optional<Fill> value = Fill{0});

  // The box that apply() erases, if any. It may be empty.
  std::optional<Box> draw(Size image, Key key) const;
  Form after(Form form) const override;
  void apply(Canvas& canvas, Key key) const override;

 private:
  double p_;
  Range scale_;
  Range log_ratio_;
  std::optional<Fill> value_;
};

}  // namespace stoker

#include "stoker/transform/checks.h"

#include <fmt/core.h>

namespace stoker {

int checked_side(int side, std::string_view step) {
  if (side < 1 || side > kMaxSide) {
    throw UsageError(
        fmt::format("{} got a size of {}; it must be from 1 to {}.", step, side, kMaxSide));
  }
  return side;
}

Size checked_size(Size size, std::string_view step) {
  return {checked_side(size.width, step), checked_side(size.height, step)};
}

double checked_probability(double p, std::string_view step) {
  if (p >= 0 && p <= 1) return p;
  throw UsageError(fmt::format("{} got p={}; a probability is from 0 to 1.", step, p));
}

void require_image(const Canvas& canvas, std::string_view step) {
  if (canvas.is_tensor()) {
    throw UsageError(fmt::format(
        "{} needs an image, but ToTensor or PILToTensor has run before it. Put it earlier.", step));
  }
}

}  // namespace stoker

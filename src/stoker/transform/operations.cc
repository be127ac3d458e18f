#include "stoker/transform/operations.h"

#include <cmath>

#include "stoker/image/ops/adjust.h"
#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

using enum Operation;

// An entry of torch.linspace in float32: it steps from the nearer end, and rounds once.
double spaced(double from, double to, int bins, int bin) {
  const auto first = static_cast<float>(from);
  const auto last = static_cast<float>(to);
  const double step = (last - first) / static_cast<float>(bins - 1);
  return static_cast<float>(bin < bins / 2 ? first + step * bin : last - step * (bins - 1 - bin));
}

}  // namespace

Action Magnitudes::action(Operation operation, int bin, bool negative, Size image) const {
  const auto up_to = [&](double usual, double widest) {
    const double magnitude = spaced(0, wide ? widest : usual, bins, bin);
    return Action{operation, negative ? -magnitude : magnitude};
  };
  const bool is_v1 = dialect == Dialect::kV1;
  switch (operation) {
    case kShearX:
    case kShearY:
      return up_to(0.3, 0.99);
    case kTranslateX:
      return up_to(150.0 / 331 * image.width, 32);
    case kTranslateY:
      return up_to(150.0 / 331 * image.height, 32);
    case kRotate:
      return up_to(30, 135);
    case kBrightness:
    case kColor:
    case kContrast:
    case kSharpness:
      return up_to(0.9, 0.99);
    case kPosterize: {
      const float lost =
          static_cast<float>(bin) / static_cast<float>((bins - 1) / (wide ? 6.0 : 4.0));
      const int bits = is_v1 ? 8 - round_half_even(lost) : round_half_even(8 - lost);
      return {operation, static_cast<double>(bits)};
    }
    case kSolarize:
      return {operation, is_v1 ? spaced(255, 0, bins, bin) : 255 * spaced(1, 0, bins, bin)};
    default:
      return {operation, 0};
  }
}

void perform(Action action, Canvas& canvas, const Sampling& sampling) {
  const double amount = action.magnitude;
  switch (action.operation) {
    case kIdentity:
      return;
    case kShearX:
      return affine(canvas, {.shear = {shear_angle(amount), 0}, .centre = Pair()}, sampling);
    case kShearY:
      return affine(canvas, {.shear = {0, shear_angle(amount)}, .centre = Pair()}, sampling);
    case kTranslateX:
      return affine(canvas, {.translation = {std::trunc(amount), 0}}, sampling);
    case kTranslateY:
      return affine(canvas, {.translation = {0, std::trunc(amount)}}, sampling);
    case kRotate:
      return rotate(canvas, {.angle = amount}, sampling);
    case kBrightness:
      return adjust_brightness(canvas.stored_pixels(), 1 + amount);
    case kColor:
      return adjust_saturation(canvas.stored_pixels(), 1 + amount);
    case kContrast:
      return adjust_contrast(canvas.stored_pixels(), 1 + amount);
    case kSharpness:
      return adjust_sharpness(canvas.stored_pixels(), 1 + amount);
    case kPosterize:
      return posterize(canvas.stored_pixels(), static_cast<int>(amount));
    case kSolarize:
      return solarize(canvas.stored_pixels(), amount);
    case kAutoContrast:
      return autocontrast(canvas.stored_pixels());
    case kEqualize:
      return equalize(canvas.stored_pixels());
    case kInvert:
      return solarize(canvas.stored_pixels(), 0);
  }
}

}  // namespace stoker

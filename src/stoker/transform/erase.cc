#include "stoker/transform/erase.h"

#include <cmath>

#include "stoker/math/normal.h"
#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

constexpr std::string_view kStep = "RandomErasing";

void paint(Canvas& canvas, Box box, Colour colour) {
  Image& image = canvas.pixels_for(colour);
  for (int c = 0; c < image.channels(); ++c) {
    for (int y = box.top; y < box.bottom(); ++y) {
      std::memset(image.row(c, y) + box.left, colour[c], box.width);
    }
  }
}

}  // namespace

RandomErasing::RandomErasing(double p, Range scale, Range ratio, std::optional<Fill> value)
    : p_(checked_probability(p, kStep)), scale_(checked_range(scale, {0, 1}, kStep, "scale")) {
  checked_range(ratio, {1e-9, 1e9}, kStep, "ratio");
  log_ratio_ = {portable_log(ratio.first), portable_log(ratio.second)};
  if (value) value_ = checked_fill(std::move(*value), kStep, "value");
}

std::optional<Box> RandomErasing::draw(Size image, Key key) const {
  Random random(key);
  if (!random.chance(p_)) return std::nullopt;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        static_cast<double>(image.area()) * random.uniform(scale_.first, scale_.second);
    const double ratio = portable_exp(random.uniform(log_ratio_.first, log_ratio_.second));
    const int height = round_half_even(std::sqrt(area * ratio));
    const int width = round_half_even(std::sqrt(area / ratio));
    if (height < image.height && width < image.width) {
      return draw_box(random, {width, height}, image);
    }
  }
  return std::nullopt;
}

Form RandomErasing::after(Form form) const {
  if (form.stage == Form::Stage::kFloats) return {form.stage, true};
  if (!value_) {
    throw UsageError("RandomErasing's noise needs floats; put it after ToTensor or ToDtype.");
  }
  require_bytes(*value_, kStep);
  return form;
}

void RandomErasing::apply(Canvas& canvas, Key key) const {
  const Form form = after(canvas.form());
  const std::optional<Box> box = draw(canvas.size(), key);
  if (!box) return;
  if (form.stage != Form::Stage::kFloats) {
    return paint(canvas, *box, colour_of(*value_, canvas, kStep));
  }
  if (value_) return canvas.patch(*box, values_of(*value_, canvas, kStep));
  std::vector<float> noise(box->size().area() * canvas.shape().channels);
  Random random(key.child(0));
  fill_normal(random, noise);
  canvas.patch(*box, std::move(noise));
}

}  // namespace stoker

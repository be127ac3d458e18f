#include "stoker/transform/colour.h"

#include <fmt/format.h>

#include "stoker/image/ops/adjust.h"
#include "stoker/image/ops/blur.h"
#include "stoker/image/ops/colour.h"

namespace stoker {
namespace {

struct Jitter {
  std::string_view name;
  Range limits;
  void (*adjust)(Image&, double);
};

constexpr std::array<Jitter, 4> kJitters = {{{"brightness", {0, 1e6}, adjust_brightness},
                                             {"contrast", {0, 1e6}, adjust_contrast},
                                             {"saturation", {0, 1e6}, adjust_saturation},
                                             {"hue", {-0.5, 0.5}, adjust_hue}}};

void make_grey(Canvas& canvas, int channels) {
  Image& image = canvas.stored_pixels();
  canvas.set_pixels(image.channels() == 1 ? std::move(image) : grey_of(image), channels);
}

}  // namespace

ColorJitter::ColorJitter(const Ranges& ranges) : ImageTransform("ColorJitter"), ranges_(ranges) {
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i]) checked_range(*ranges[i], kJitters[i].limits, name(), kJitters[i].name);
  }
}

ColorJitter::Parameters ColorJitter::draw(Key key) const {
  Random random(key);
  Parameters drawn = {{0, 1, 2, 3}, {}};
  for (int last = 3; last > 0; --last) {
    std::swap(drawn.order[last], drawn.order[random.between(0, last)]);
  }
  // All four are drawn, so that leaving one out changes none of the others.
  for (size_t i = 0; i < ranges_.size(); ++i) {
    const double amount = draw_float(random, ranges_[i].value_or(Range()));
    if (ranges_[i]) drawn.amounts[i] = amount;
  }
  return drawn;
}

void ColorJitter::change(Canvas& canvas, Key key) const {
  const Parameters drawn = draw(key);
  for (const int i : drawn.order) {
    if (drawn.amounts[i]) kJitters[i].adjust(canvas.stored_pixels(), *drawn.amounts[i]);
  }
}

Grayscale::Grayscale(int channels) : ImageTransform("Grayscale"), channels_(channels) {
  if (channels != 1 && channels != 3) {
    throw UsageError(
        fmt::format("Grayscale got num_output_channels={}; it must be 1 or 3.", channels));
  }
}

void Grayscale::change(Canvas& canvas, Key /*key*/) const { make_grey(canvas, channels_); }

RandomGrayscale::RandomGrayscale(double p)
    : ImageTransform("RandomGrayscale"), p_(checked_probability(p, name())) {}

void RandomGrayscale::change(Canvas& canvas, Key key) const {
  if (draw(key)) make_grey(canvas, canvas.shape().channels);
}

Form RGB::after(Form form) const {
  if (form.patched) throw UsageError("RGB must come before a step that erases or pads floats.");
  return form;
}

void RGB::apply(Canvas& canvas, Key /*key*/) const {
  after(canvas.form());
  if (canvas.shape().channels == 1) make_grey(canvas, 3);
}

GaussianBlur::GaussianBlur(Size kernel, Range sigma)
    : ImageTransform("GaussianBlur"),
      kernel_(checked_size(kernel, name())),
      sigma_(checked_range(sigma, {1e-9, 1e9}, name(), "sigma")) {
  if (kernel.width % 2 == 0 || kernel.height % 2 == 0) {
    throw UsageError(fmt::format("GaussianBlur got kernel_size=({}, {}); both must be odd.",
                                 kernel.width, kernel.height));
  }
}

double GaussianBlur::draw(Key key) const {
  Random random(key);
  return draw_float(random, sigma_);
}

void GaussianBlur::change(Canvas& canvas, Key key) const {
  const Size size = canvas.size();
  if (kernel_.width / 2 >= size.width || kernel_.height / 2 >= size.height) {
    throw UsageError(fmt::format(
        "GaussianBlur's kernel of {} by {} reaches across an image of {} by {}. Give a smaller "
        "kernel_size, or resize the image first.",
        kernel_.width, kernel_.height, size.width, size.height));
  }
  canvas.set_pixels(gaussian_blur(canvas.stored_pixels(), kernel_, draw(key)),
                    canvas.shape().channels);
}

}  // namespace stoker

#include "stoker/transform/crop.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

Form after_padding(Form form, const Padding& padding, std::string_view step) {
  if (form.stage == Form::Stage::kImage) return form;
  if (padding.mode == PaddingMode::kConstant) {
    if (form.stage == Form::Stage::kBytes) require_bytes(padding.fill, step);
    form.patched = form.stage == Form::Stage::kFloats;
  } else if (form.patched) {
    throw UsageError(fmt::format(
        "{} cannot repeat values that an earlier step erased or padded; put it first.", step));
  } else if (std::min({padding.left, padding.top, padding.right, padding.bottom}) < 0) {
    require_image(form, step);
  }
  return form;
}

// Crops to a box that may reach outside the image, with the padding's mode and fill.
void crop_padded(Canvas& canvas, Box box, const Padding& padding, std::string_view step) {
  const Size size = canvas.size();
  if (padding.mode != PaddingMode::kConstant || box.inside(size)) {
    return canvas.crop(box, padding.mode, {});
  }
  if (canvas.form().stage != Form::Stage::kFloats) {
    return canvas.crop(box, padding.mode, colour_of(padding.fill, canvas, step));
  }
  canvas.crop(box, padding.mode, {});
  const int left = std::clamp(-box.left, 0, box.width);
  const int top = std::clamp(-box.top, 0, box.height);
  const int right = std::clamp(size.width - box.left, 0, box.width);
  const int bottom = std::clamp(size.height - box.top, 0, box.height);
  for (const Box side :
       {Box{0, 0, box.width, top}, Box{0, bottom, box.width, box.height - bottom},
        Box{0, top, left, bottom - top}, Box{right, top, box.width - right, bottom - top}}) {
    canvas.patch(side, values_of(padding.fill, canvas, step));
  }
}

// Carries out the padding's cuts, and returns the padded image as a box around the rest.
Box cut_for(Canvas& canvas, const Padding& padding, std::string_view step) {
  const Size size = canvas.size();
  Box box = {-padding.left, -padding.top, size.width + padding.left + padding.right,
             size.height + padding.top + padding.bottom};
  const int left = std::max(box.left, 0);
  const int top = std::max(box.top, 0);
  const Box kept = {left, top, std::min(box.right(), size.width) - left,
                    std::min(box.bottom(), size.height) - top};
  if (kept.width < 1 || kept.height < 1) {
    throw UsageError(fmt::format("{}'s negative padding leaves nothing of an image of {} by {}.",
                                 step, size.width, size.height));
  }
  canvas.crop(kept);
  box.left -= left;
  box.top -= top;
  return box;
}

Padding checked_padding(Padding padding, std::string_view step) {
  for (const int side : {padding.left, padding.top, padding.right, padding.bottom}) {
    if (side < -kMaxSide || side > kMaxSide) {
      throw UsageError(
          fmt::format("{} got a padding of {}; the limit is {}.", step, side, kMaxSide));
    }
  }
  padding.fill = checked_fill(std::move(padding.fill), step);
  return padding;
}

// torchvision rounds the offset one way when it cuts and another when it pads.
int centred(int side, int crop) {
  return crop > side ? -((crop - side) / 2) : round_half_even((side - crop) / 2.0);
}

}  // namespace

CenterCrop::CenterCrop(Size size) : size_(checked_size(size, "CenterCrop")) {}

Form CenterCrop::after(Form form) const { return after_padding(form, {}, "CenterCrop"); }

void CenterCrop::apply(Canvas& canvas, Key /*key*/) const {
  const Box box = {centred(canvas.size().width, size_.width),
                   centred(canvas.size().height, size_.height), size_.width, size_.height};
  crop_padded(canvas, box, {}, "CenterCrop");
}

Pad::Pad(Padding padding) : padding_(checked_padding(std::move(padding), "Pad")) {}

Form Pad::after(Form form) const { return after_padding(form, padding_, "Pad"); }

void Pad::apply(Canvas& canvas, Key /*key*/) const {
  after(canvas.form());
  crop_padded(canvas, cut_for(canvas, padding_, "Pad"), padding_, "Pad");
}

RandomCrop::RandomCrop(Size size, Padding padding, bool pad_if_needed)
    : size_(checked_size(size, "RandomCrop")),
      padding_(checked_padding(std::move(padding), "RandomCrop")),
      pad_if_needed_(pad_if_needed) {}

Box RandomCrop::draw(Size padded, Key key) const {
  if (padded.width < size_.width || padded.height < size_.height) {
    throw UsageError(fmt::format(
        "RandomCrop cannot take {} by {} pixels from an image of {} by {}. Resize it first, or "
        "pass pad_if_needed=True.",
        size_.width, size_.height, padded.width, padded.height));
  }
  Random random(key);
  return draw_box(random, size_, padded);
}

Form RandomCrop::after(Form form) const { return after_padding(form, padding_, "RandomCrop"); }

void RandomCrop::apply(Canvas& canvas, Key key) const {
  constexpr std::string_view kStep = "RandomCrop";
  after(canvas.form());
  Box padded = cut_for(canvas, padding_, kStep);
  const int more_x = std::max(size_.width - padded.width, 0);
  const int more_y = std::max(size_.height - padded.height, 0);
  if (pad_if_needed_ && more_x + more_y > 0) {
    // The second padding mirrors the first.
    crop_padded(canvas, padded, padding_, kStep);
    padded = {-more_x, -more_y, padded.width + 2 * more_x, padded.height + 2 * more_y};
  }
  Box box = draw(padded.size(), key);
  box.left += padded.left;
  box.top += padded.top;
  crop_padded(canvas, box, padding_, kStep);
}

}  // namespace stoker

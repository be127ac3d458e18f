#include "stoker/transform/crop.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "stoker/base/portable_math.h"
#include "stoker/transform/checks.h"

namespace stoker {
namespace {

// Crops to a box that may reach outside the image, with the padding's mode and fill.
void crop_padded(Canvas& canvas, Box box, const Padding& padding, std::string_view step) {
  Colour colour{};
  if (padding.mode == PaddingMode::kConstant && !box.inside(canvas.size())) {
    const std::vector<double>& fill = padding.fill;
    if (fill.size() != 1 && std::ssize(fill) != canvas.shape().channels) {
      throw UsageError(fmt::format("{} got a fill of {} values for an image of {} channels.", step,
                                   fill.size(), canvas.shape().channels));
    }
    for (size_t c = 0; c < colour.size(); ++c) {
      colour[c] = static_cast<uint8_t>(std::clamp(fill[c % fill.size()], 0.0, 255.0));
      // On a tensor the fill is a value, and it must be the value of that byte.
      if (canvas.is_tensor() && canvas.value_of(c, colour[c]) != fill[c % fill.size()]) {
        require_image(canvas, step);
      }
    }
  }
  canvas.crop(box, padding.mode, colour);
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
  if ((padding.fill.size() != 1 && padding.fill.size() != 3) ||
      !std::ranges::all_of(padding.fill, [](double value) { return std::isfinite(value); })) {
    throw UsageError(fmt::format("{}'s fill must be one finite number, or three.", step));
  }
  return padding;
}

// torchvision rounds the offset one way when it cuts and another when it pads.
int centred(int side, int crop) {
  return crop > side ? -((crop - side) / 2) : round_half_even((side - crop) / 2.0);
}

}  // namespace

CenterCrop::CenterCrop(Size size) : size_(checked_size(size, "CenterCrop")) {}

void CenterCrop::apply(Canvas& canvas, Key /*key*/) const {
  const Box box = {centred(canvas.size().width, size_.width),
                   centred(canvas.size().height, size_.height), size_.width, size_.height};
  crop_padded(canvas, box, {}, "CenterCrop");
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
  const int top = random.between(0, padded.height - size_.height);
  const int left = random.between(0, padded.width - size_.width);
  return {left, top, size_.width, size_.height};
}

void RandomCrop::apply(Canvas& canvas, Key key) const {
  constexpr std::string_view kStep = "RandomCrop";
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

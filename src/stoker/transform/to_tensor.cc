#include "stoker/transform/to_tensor.h"

#include <fmt/format.h>

#include <cmath>

namespace stoker {
namespace {

using Stage = Form::Stage;

Form from_image(Form form, Stage stage, std::string_view step) {
  if (form.stage != Stage::kImage) {
    throw UsageError(fmt::format(
        "{} got a tensor, which an earlier step has made already; remove one of them.", step));
  }
  return {stage};
}

std::array<float, 3> for_each_channel(const std::vector<double>& values, std::string_view name) {
  if (values.size() != 1 && values.size() != 3) {
    throw UsageError(fmt::format(
        "Normalize got {} values as {}; give one, or one for each channel.", values.size(), name));
  }
  std::array<float, 3> result{};
  for (size_t c = 0; c < result.size(); ++c) {
    result[c] = static_cast<float>(values[c % values.size()]);
    if (!std::isfinite(result[c])) {
      throw UsageError(fmt::format("Normalize got {} in {}; it must be finite.", result[c], name));
    }
  }
  return result;
}

}  // namespace

Form ToTensor::after(Form form) const { return from_image(form, Stage::kFloats, "ToTensor"); }

void ToTensor::apply(Canvas& canvas, Key /*key*/) const {
  after(canvas.form());
  canvas.become_tensor(ValueMap::Scale::kDivided);
}

Form PILToTensor::after(Form form) const { return from_image(form, Stage::kBytes, "PILToTensor"); }

void PILToTensor::apply(Canvas& canvas, Key /*key*/) const {
  after(canvas.form());
  canvas.become_tensor(ValueMap::Scale::kNone);
}

Form ToImage::after(Form form) const {
  return form.stage == Stage::kImage ? Form{Stage::kBytes} : form;
}

void ToImage::apply(Canvas& canvas, Key /*key*/) const {
  if (!canvas.is_tensor()) canvas.become_tensor(ValueMap::Scale::kNone);
}

Form ToDtype::after(Form form) const {
  if (form.stage == Stage::kImage) {
    throw UsageError("A change of dtype needs a tensor; put ToImage() before it.");
  }
  if (scale_ != ValueMap::Scale::kNone) return {Stage::kFloats, form.patched};
  if (form.stage == Stage::kFloats) {
    throw UsageError("Stoker does not turn floats back into bytes.");
  }
  return form;
}

void ToDtype::apply(Canvas& canvas, Key /*key*/) const {
  if (after(canvas.form()).stage != canvas.form().stage) canvas.become_tensor(scale_);
}

Normalize::Normalize(const std::vector<double>& mean, const std::vector<double>& deviation)
    : normalization_{for_each_channel(mean, "mean"), for_each_channel(deviation, "std")},
      needs_three_channels_(mean.size() == 3 || deviation.size() == 3) {
  for (const float value : normalization_.deviation) {
    if (value == 0) throw UsageError("Normalize got 0 in std, and cannot divide by it.");
  }
}

Form Normalize::after(Form form) const {
  if (form.stage != Stage::kFloats) {
    throw UsageError("Normalize needs floats; put ToTensor() or ToDtype(torch.float32) before it.");
  }
  return form;
}

void Normalize::apply(Canvas& canvas, Key /*key*/) const {
  after(canvas.form());
  if (needs_three_channels_ && canvas.shape().channels != 3) {
    throw UsageError(
        "Normalize got values for three channels and an image of one. Give one value each.");
  }
  canvas.normalize(normalization_);
}

}  // namespace stoker

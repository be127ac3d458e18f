#include "stoker/transform/to_tensor.h"

#include <fmt/core.h>

#include <cmath>

namespace stoker {
namespace {

void convert(Canvas& canvas, ValueMap::Scale scale, std::string_view step) {
  if (canvas.is_tensor()) {
    throw UsageError(fmt::format(
        "{} got a tensor: an earlier step has made one already. Remove one of them.", step));
  }
  canvas.become_tensor(scale);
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

void ToTensor::apply(Canvas& canvas, Key /*key*/) const {
  convert(canvas, ValueMap::Scale::kDivided, "ToTensor");
}

void PILToTensor::apply(Canvas& canvas, Key /*key*/) const {
  convert(canvas, ValueMap::Scale::kNone, "PILToTensor");
}

Normalize::Normalize(const std::vector<double>& mean, const std::vector<double>& deviation)
    : normalization_{for_each_channel(mean, "mean"), for_each_channel(deviation, "std")},
      needs_three_channels_(mean.size() == 3 || deviation.size() == 3) {
  for (const float value : normalization_.deviation) {
    if (value == 0) throw UsageError("Normalize got 0 in std, and cannot divide by it.");
  }
}

void Normalize::apply(Canvas& canvas, Key /*key*/) const {
  if (canvas.dtype() != DType::kFloat32) {
    throw UsageError("Normalize needs floats. Put ToTensor() before it.");
  }
  if (needs_three_channels_ && canvas.shape().channels != 3) {
    throw UsageError(
        "Normalize got values for three channels and an image of one. Give one value each.");
  }
  canvas.normalize(normalization_);
}

}  // namespace stoker

#include "stoker/transform/value_map.h"

#include <bit>
#include <cmath>

namespace stoker {
namespace {

constexpr auto kByteStep = static_cast<float>(1.0 / 255);

void split(double value, float& high, float& low) {
  high = static_cast<float>(value);
  low = static_cast<float>(value - high);
}

uint32_t half_bits(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (size >= 65520) return sign | 0x7c00;
  // The last place of 0.5 is that of a subnormal half, so the addition does the rounding.
  if (size < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(size + 0.5F) & 0x7ff);
  // A mantissa that rounds up to 2048 carries into the exponent, as it should.
  const uint32_t bits = std::bit_cast<uint32_t>(size) - ((127 - 15) << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace

float ValueMap::operator()(int channel, uint8_t byte) const {
  float value = byte;
  if (scale == Scale::kDivided) value /= 255;
  if (scale == Scale::kMultiplied) value *= kByteStep;
  for (const Normalization& step : normalizations) {
    value = (value - step.mean[channel]) / step.deviation[channel];
  }
  return value;
}

FloatFormula ValueMap::formula() const {
  FloatFormula formula;
  if (scale == Scale::kDivided) split(1.0 / 255, formula.scale_high, formula.scale_low);
  if (scale == Scale::kMultiplied) formula.scale_high = kByteStep;
  for (size_t c = 0; c < 3; ++c) {
    double shift = 0;
    double factor = 1;
    for (const Normalization& step : normalizations) {
      shift += step.mean[c] / factor;
      factor /= step.deviation[c];
    }
    formula.shift[c] = static_cast<float>(shift);
    split(factor, formula.factor_high[c], formula.factor_low[c]);
  }
  return formula;
}

uint32_t bits_of(float value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == DType::kFloat32) return bits;
  if (dtype == DType::kFloat16) return half_bits(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace stoker

// Marsaglia and Tsang's ziggurat: equal layers cover the density, and nearly every point of a layer
// lies under the layer above, so it needs no further test.
#include "stoker/math/normal.h"

#include <array>
#include <cmath>

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

constexpr size_t kLayers = 256;
constexpr double kTailStart = 3.6541528853610088;
constexpr double kLayerArea = 4.928673233974655e-3;

double density(double x) { return portable_exp(-0.5 * x * x); }

struct Ziggurat {
  Ziggurat() {
    width[0] = kLayerArea / density(kTailStart);  // with the tail folded in
    width[1] = kTailStart;
    for (size_t i = 1; i < kLayers; ++i) {
      bottom[i] = density(width[i]);
      if (i + 1 < kLayers) {
        width[i + 1] = std::sqrt(-2 * portable_log(bottom[i] + kLayerArea / width[i]));
      }
    }
    bottom[kLayers] = 1;
  }

  std::array<double, kLayers + 1> width{};
  std::array<double, kLayers + 1> bottom{};
};

double draw_tail(Random& random) {
  while (true) {
    const double x = -portable_log(1 - random.uniform()) / kTailStart;
    if (-2 * portable_log(1 - random.uniform()) > x * x) return kTailStart + x;
  }
}

// The low byte chooses the layer, and the other three the place in it.
inline double draw(const Ziggurat& ziggurat, uint32_t bits, Random& random) {
  while (true) {
    const size_t layer = bits % kLayers;
    const double x = ((static_cast<int32_t>(bits) >> 8) + 0.5) * 0x1p-23 * ziggurat.width[layer];
    if (std::abs(x) < ziggurat.width[layer + 1]) [[likely]]
      return x;
    if (layer == 0) return std::copysign(draw_tail(random), x);
    if (random.uniform(ziggurat.bottom[layer], ziggurat.bottom[layer + 1]) < density(x)) return x;
    bits = static_cast<uint32_t>(random.bits());
  }
}

}  // namespace

void fill_normal(Random& random, std::span<float> values) {
  static const Ziggurat ziggurat;
  uint64_t bits = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    bits = i % 2 == 0 ? random.bits() : bits >> 32;
    values[i] = static_cast<float>(draw(ziggurat, static_cast<uint32_t>(bits), random));
  }
}

}  // namespace stoker

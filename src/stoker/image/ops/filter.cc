// The order of each floating-point operation here decides pixels.
#include "stoker/image/ops/filter.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

double sinc(double x) {
  if (x == 0) return 1;
  x *= std::numbers::pi;
  return portable_sin(x) / x;
}

double radius_of(Filter filter) {
  if (filter == Filter::kBox) return 0.5;
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double response(Filter filter, double distance) {
  if (filter == Filter::kBox) return distance > -0.5 && distance <= 0.5 ? 1 : 0;
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  // Keys' cubic with a = -0.5.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

Taps nearest_taps(int from, int to) {
  Taps taps;
  taps.weights.assign(to, 1 << kWeightBits);
  // Pillow adds up the steps, and their rounding errors with them.
  const double step = static_cast<double>(from) / to;
  double position = step * 0.5;
  for (int i = 0; i < to; ++i, position += step) {
    const int input = std::min(static_cast<int>(position), from - 1);
    taps.spans.push_back({input, input + 1});
  }
  return taps;
}

}  // namespace

Taps taps_for(Filter filter, int from, int to) {
  if (filter == Filter::kNearest || from == to) return nearest_taps(from, to);
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  const double shrink = 1 / stretch;
  const double reach = radius_of(filter) * stretch;

  Taps taps;
  taps.spans.reserve(to);
  taps.weights.reserve(static_cast<size_t>(to * (2 * reach + 1)));
  std::vector<double> responses;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    // Truncating is the point: Pillow rounds this way.
    // NOLINTBEGIN(bugprone-incorrect-roundings)
    const Span span = {std::max(static_cast<int>(centre - reach + 0.5), 0),
                       static_cast<int>(std::min<double>(centre + reach + 0.5, from))};
    // NOLINTEND(bugprone-incorrect-roundings)
    responses.clear();
    double total = 0;
    for (int input = span.first; input < span.end; ++input) {
      responses.push_back(response(filter, (input - centre + 0.5) * shrink));
      total += responses.back();
    }
    for (const double value : responses) {
      const double scaled = value / total * (1 << kWeightBits);
      taps.weights.push_back(static_cast<int32_t>(scaled + (scaled < 0 ? -0.5 : 0.5)));
    }
    taps.spans.push_back(span);
  }
  return taps;
}

}  // namespace stoker

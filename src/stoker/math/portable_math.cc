#include "stoker/math/portable_math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace stoker {
namespace {

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

}  // namespace

double portable_sin(double x) {
  // pi / 2 in three parts, as ln 2 is in two.
  const int turns = round_half_even(x / (std::numbers::pi / 2));
  const double rest =
      ((x - turns * 0x1.921fb544p0) - turns * 0x1.0b4611a6p-34) - turns * 0x1.3198a2e037073p-69;
  const int quadrant = turns & 3;
  const bool is_cosine = quadrant % 2 == 1;
  double sum = 1;
  for (int n = is_cosine ? 20 : 21; n >= 2; n -= 2) sum = 1 - sum * (rest * rest / (n * (n - 1)));
  if (!is_cosine) sum *= rest;
  return quadrant < 2 ? sum : -sum;
}

double portable_exp(double x) {
  const int doublings = round_half_even(x / std::numbers::ln2);
  const double rest = (x - doublings * kLn2High) - doublings * kLn2Low;
  double sum = 1;  // Taylor's series, from its smallest term
  for (int n = 14; n >= 1; --n) sum = 1 + sum * (rest / n);
  return std::ldexp(sum, doublings);
}

double portable_log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  // ln m = 2 (z + z^3/3 + z^5/5 + ...)
  const double z = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int n = 23; n >= 1; n -= 2) sum = 1.0 / n + sum * (z * z);
  return exponent * kLn2High + (exponent * kLn2Low + 2 * z * sum);
}

int round_half_even(double x) {
  using Limits = std::numeric_limits<int>;
  x = std::clamp<double>(x, Limits::min(), Limits::max());
  const double floor = std::floor(x);
  const auto below = static_cast<int>(floor);
  const double fraction = x - floor;
  return fraction > 0.5 || (fraction == 0.5 && below % 2 != 0) ? below + 1 : below;
}

}  // namespace stoker

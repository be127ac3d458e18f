#include "stoker/math/rounded_trig.h"

#include <array>
#include <cmath>
#include <numbers>

#include "stoker/math/portable_math.h"

namespace stoker {
namespace {

// About 106 bits, as the sum of a rounded value and what it lacks.
struct Wide {
  double high = 0;
  double low = 0;
};

// Knuth's.
constexpr Wide exact_sum(double a, double b) {
  const double sum = a + b;
  const double b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

constexpr Wide halves_of(double x) {
  const double scaled = x * (0x1p27 + 1);
  const double high = scaled - (scaled - x);
  return {high, x - high};
}

// Dekker's.
constexpr Wide exact_product(double a, double b) {
  const Wide x = halves_of(a);
  const Wide y = halves_of(b);
  const double product = a * b;
  return {product, ((x.high * y.high - product) + x.high * y.low + x.low * y.high) + x.low * y.low};
}

constexpr Wide operator-(Wide a) { return {-a.high, -a.low}; }

constexpr Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

constexpr Wide operator*(Wide a, Wide b) {
  const Wide product = exact_product(a.high, b.high);
  return exact_sum(product.high, product.low + (a.high * b.low + a.low * b.high));
}

constexpr Wide operator/(Wide a, Wide b) {
  const double first = a.high / b.high;
  return exact_sum(first, (a + -(b * Wide{first})).high / b.high);
}

constexpr auto kInverseFactorials = [] {
  std::array<Wide, 24> values = {Wide{1}};
  for (size_t n = 1; n < values.size(); ++n) {
    values[n] = values[n - 1] / Wide{static_cast<double>(n)};
  }
  return values;
}();

// The sine of x plus so many quarter turns.
Wide wide_turned_sine(double x, int quarters) {
  if (x == 0) return {quarters == 0 ? x : 1};
  const int turns = round_half_even(x / (std::numbers::pi / 2));
  Wide rest = {x};
  for (const double part : {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}) {
    rest = rest + exact_product(-turns, part);
  }
  const int quadrant = (turns + quarters) & 3;
  const bool is_cosine = quadrant % 2 == 1;
  const Wide factor = -(rest * rest);
  Wide sum;  // Taylor's series, from its smallest term
  int n = is_cosine ? 22 : 23;
  for (; n >= 10; n -= 2) sum.high = kInverseFactorials[n].high + sum.high * factor.high;
  for (; n >= 0; n -= 2) sum = kInverseFactorials[n] + sum * factor;
  if (!is_cosine) sum = sum * rest;
  return quadrant < 2 ? sum : -sum;
}

Wide tangent(double x) { return wide_turned_sine(x, 0) / wide_turned_sine(x, 1); }

}  // namespace

double rounded_sin(double x) { return wide_turned_sine(x, 0).high; }

double rounded_cos(double x) { return wide_turned_sine(x, 1).high; }

double rounded_tan(double x) { return tangent(x).high; }

double rounded_atan(double x) {
  // Euler's series comes within a few places, and a step of Newton's does the rest.
  const double ratio = x * x / (1 + x * x);
  double angle = 0;
  double term = x / (1 + x * x);
  for (int n = 2; angle + term != angle; n += 2) {
    angle += term;
    term *= ratio * n / (n + 1);
  }
  return angle + (Wide{x} + -tangent(angle)).high / (1 + x * x);
}

double round_to_15_decimals(double x) {
  const Wide scaled = exact_product(x, 1e15);
  const double below = std::floor(scaled.high);
  const double past_half = (scaled.high - below - 0.5) + scaled.low;
  const bool up = past_half > 0 || (past_half == 0 && std::fmod(below, 2) != 0);
  return (up ? below + 1 : below) / 1e15;
}

}  // namespace stoker

#include "stoker/image/ops/weights.h"

#include <algorithm>
#include <span>

namespace stoker {
namespace {

// Inputs and what remains of their weights.
struct Tap {
  int input;
  int32_t rest;
  std::array<int, 5> digits;
};

// Takes the next `bits` of each weight as its digit number `place`. As many digits are made
// negative as brings their sum nearest to zero, which keeps the sum over pixels small too.
void take_digits(std::span<Tap> taps, size_t place, int bits) {
  const int base = 1 << bits;
  int sum = 0;
  for (Tap& tap : taps) {
    tap.digits[place] = tap.rest & (base - 1);
    tap.rest >>= bits;
    sum += tap.digits[place];
  }
  for (; sum > base / 2; sum -= base) {
    Tap& largest = *std::ranges::max_element(taps, {}, [&](Tap& tap) { return tap.digits[place]; });
    largest.digits[place] -= base;
    ++largest.rest;
  }
}

// Whether any pixels times these signed digits stay within int16, with room for a carry.
bool sum_fits(std::span<const Tap> taps, size_t place) {
  int positive = 0;
  int negative = 0;
  for (const Tap& tap : taps) {
    positive += std::max(tap.digits[place], 0);
    negative += std::max(-tap.digits[place], 0);
  }
  return std::max(positive, negative) <= 120;
}

bool split(std::vector<Tap>& taps, const Radix& radix) {
  if (radix.unsigned_top && std::ranges::any_of(taps, [](Tap& tap) { return tap.rest < 0; })) {
    return false;
  }
  const auto top = static_cast<size_t>(radix.low_digits);
  for (size_t place = 0; place < top; ++place) {
    take_digits(taps, place, radix.bits[place]);
    if (!sum_fits(taps, place)) return false;
  }
  int sum = 0;
  for (Tap& tap : taps) sum += tap.digits[top] = tap.rest;
  if (!radix.unsigned_top) return sum_fits(taps, top);

  // 256 is no byte, so that input appears twice.
  const auto whole = std::ranges::find(taps, 256, &Tap::rest);
  if (whole != taps.end()) {
    whole->digits[top] = 128;
    Tap twin = {whole->input, 0, {}};
    twin.digits[top] = 128;
    taps.push_back(twin);
  }
  return sum == 256;
}

void append_terms(std::vector<Tap>& taps, int form, std::vector<int32_t>& terms) {
  if (taps.size() % 2 == 1) taps.push_back({taps.back().input, 0, {}});
  for (size_t i = 0; i < taps.size(); i += 2) {
    const Tap& a = taps[i];
    const Tap& b = taps[i + 1];
    terms.insert(terms.end(), {a.input, b.input});
    if (form == Weights::kWhole) {
      terms.insert(terms.end(), {a.rest, b.rest});
      continue;
    }
    for (int place = 0; place <= kRadixes[form].low_digits; ++place) {
      const uint32_t pair = (a.digits[place] & 255) | (b.digits[place] & 255) << 8;
      terms.push_back(static_cast<int32_t>(pair * 0x10001));
    }
  }
}

bool fill_terms(const std::vector<int32_t>& all, WeightTables& weights) {
  weights.terms.clear();
  weights.starts.assign(1, 0);
  std::vector<Tap> taps;
  auto weight = all.begin();
  for (const Span span : weights.spans) {
    taps.clear();
    for (int input = span.first; input < span.end; ++input, ++weight) {
      if (*weight != 0) taps.push_back({input, *weight, {}});
    }
    if (taps.empty()) taps.push_back({span.first, 0, {}});
    if (weights.form != Weights::kWhole && !split(taps, kRadixes[weights.form])) return false;
    append_terms(taps, weights.form, weights.terms);
    weights.starts.push_back(static_cast<uint32_t>(weights.terms.size()));
  }
  weights.terms.shrink_to_fit();
  return true;
}

}  // namespace

WeightTables arrange(Taps taps, bool split) {
  WeightTables weights;
  weights.spans = std::move(taps.spans);
  for (const Span span : weights.spans) {
    weights.longest_span = std::max(weights.longest_span, span.end - span.first);
  }
  if (weights.longest_span == 1) return weights;
  constexpr int kLongestSplit = 64;  // no radix fits more, and finding that out is quadratic
  weights.form = split && weights.longest_span <= kLongestSplit ? 0 : Weights::kWhole;
  while (!fill_terms(taps.weights, weights)) ++weights.form;
  return weights;
}

}  // namespace stoker

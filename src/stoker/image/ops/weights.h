// A filter's taps, arranged for the resampling kernel.
//
// Exact results need 22-bit weights, and so 32-bit lanes. But x86 multiplies pairs of bytes four
// times as fast. So there each weight is split into digits of a few bits, chosen so that every
// digit's sum fits 16 bits, and the sums are carried into one another at the end. Nothing is lost.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "stoker/image/ops/filter.h"

namespace stoker {

struct Radix {
  int low_digits;
  std::array<int, 4> bits;  // of each low digit, the lowest first
  // An unsigned top digit has 8 bits and multiplies pixels less 128. A signed one has 6.
  bool unsigned_top;
};

// Cheapest first. Shorter digits allow more taps, and negative weights need a signed top.
constexpr std::array<Radix, 4> kRadixes = {
    {{2, {7, 7}, true}, {3, {5, 5, 4}, true}, {3, {6, 5, 5}, false}, {4, {4, 4, 4, 4}, false}}};

struct Weights {
  // The values of `form` after those that index kRadixes.
  static constexpr int kWhole = kRadixes.size();  // weights are not split
  static constexpr int kCopy = kWhole + 1;        // an output is its span's only input

  // A term is two inputs and their weights, in this many words: the inputs' numbers, then either
  // the two weights, or for each digit its two bytes, twice.
  static constexpr size_t words_a_term(int form) {
    return form == kWhole ? 4 : 3 + static_cast<size_t>(kRadixes[form].low_digits);
  }

  int form = kCopy;
  std::span<const Span> spans{};
  int longest_span = 0;
  std::span<const int32_t> terms{};
  std::span<const uint32_t> starts{};  // output i has the words from starts[i] to starts[i + 1]
};

// Weights that own their tables.
struct WeightTables {
  Weights view() const { return {form, spans, longest_span, terms, starts}; }

  int form = Weights::kCopy;
  std::vector<Span> spans;
  int longest_span = 0;
  std::vector<int32_t> terms;
  std::vector<uint32_t> starts;
};

// With `split`, in the first radix that fits, if any does.
WeightTables arrange(Taps taps, bool split);

// The weights for the SIMD target in use. Any thread may call this; common sizes are kept.
std::shared_ptr<const Weights> weights_for(Filter filter, int from, int to);

}  // namespace stoker

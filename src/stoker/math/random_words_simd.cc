#include <algorithm>
#include <cstring>

#include "stoker/math/random_words.h"
#include "stoker/math/simd_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/math/random_words_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The compiler vectorizes this loop on the targets where that pays.
void draw_words(Random& random, std::span<uint32_t> words) {
  // A copy stays in registers, since the stores cannot alias it.
  Random own = random;
  for (size_t pair = 0; pair < words.size() / 2; ++pair) {
    const uint64_t bits = own.bits();
    std::memcpy(&words[2 * pair], &bits, sizeof bits);
  }
  random = own;
}

// A lane is a seed. Each round makes four words for every seed.
void expand_seeds(std::span<const uint32_t> seeds, SeededWords& words) {
  const hn::CappedTag<uint32_t, 8> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  HWY_ALIGN std::array<uint32_t, kSeedsAtOnce> next{};
  std::ranges::copy(seeds, next.begin());
  for (uint32_t word = 0; word < kTwisterWords; word += 4) {
    const auto after = [&](auto before, uint32_t place) HWY_ATTR {
      return (before ^ hn::ShiftRight<30>(before)) * hn::Set(d, 1812433253) +
             hn::Set(d, word + place);
    };
#pragma GCC unroll 4
    for (size_t seed = 0; seed < kSeedsAtOnce; seed += kLanes) {
      const auto first = hn::Load(d, &next[seed]);
      const auto second = after(first, 1);
      const auto third = after(second, 2);
      const auto fourth = after(third, 3);
      hn::Store(after(fourth, 4), d, &next[seed]);
      HWY_ALIGN std::array<uint32_t, 4 * kLanes> fours{};
      hn::StoreInterleaved4(first, second, third, fourth, d, fours.data());
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        std::memcpy(&words[seed + lane][word], &fours[4 * lane], 4 * sizeof(uint32_t));
      }
    }
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(draw_words);
HWY_EXPORT(expand_seeds);

void draw_words(Random& random, std::span<uint32_t> words) {
  STOKER_DISPATCH(draw_words)(random, words);
}

void expand_seeds(std::span<const uint32_t> seeds, SeededWords& words) {
  STOKER_DISPATCH(expand_seeds)(seeds, words);
}

}  // namespace stoker
#endif

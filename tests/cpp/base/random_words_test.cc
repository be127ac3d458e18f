#include "stoker/math/random_words.h"

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "support/reference.h"

namespace stoker::test {
namespace {

STOKER_ON_EVERY_TARGET(RandomWords);

TEST_P(RandomWords, AreTheStreamsNumbers) {
  Random own(Key(1));
  Random twin(Key(1));
  for (const size_t count : {0, 2, 14, 624}) {
    std::vector<uint32_t> words(count);
    draw_words(own, words);
    for (size_t at = 0; at < count; at += 2) {
      ASSERT_EQ(words[at] | uint64_t{words[at + 1]} << 32, twin.bits());
    }
  }
}

TEST_P(RandomWords, ExpandSeedsAsTheTwisterDoes) {
  Random random(Key(2));
  const auto expanded = std::make_unique<SeededWords>();
  for (const size_t count : {size_t{1}, size_t{9}, kSeedsAtOnce}) {
    std::vector<uint32_t> seeds(count);
    for (uint32_t& seed : seeds) seed = static_cast<uint32_t>(random.bits());
    expand_seeds(seeds, *expanded);
    for (size_t seed = 0; seed < count; ++seed) {
      uint32_t word = seeds[seed];
      for (uint32_t at = 0; at < kTwisterWords; ++at) {
        ASSERT_EQ((*expanded)[seed][at], word);
        word = 1812433253 * (word ^ word >> 30) + at + 1;
      }
    }
  }
}

}  // namespace
}  // namespace stoker::test

// A short run of every harness on its seeds and on mutations of them, the same each time. It needs
// no libFuzzer, and keeps the harnesses working between long runs.
#include <gtest/gtest.h>

#include "promises.h"
#include "stoker/math/random.h"
#include "stoker/text/text.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

constexpr int kMutations = 150;

std::string mutated(std::string input, Random& random) {
  for (int edits = random.between(1, 3); edits > 0 && !input.empty(); --edits) {
    const size_t place = random.below(input.size());
    const size_t length = random.between(1, 16);
    switch (random.below(8)) {
      case 0:
        input.erase(place, length);
        break;
      case 1:
        input.insert(place, input.substr(random.below(input.size()), length));
        break;
      case 2:
        input[place] = '\xff';
        break;
      case 3:
      case 4:
        input[place] = static_cast<char>(input[place] ^ 1 << random.below(8));
        break;
      default:
        input[place] = static_cast<char>(random.bits());
    }
  }
  return input;
}

class Fuzz : public testing::TestWithParam<size_t> {};

TEST_P(Fuzz, FindsNothingNearTheSeeds) {
  for (const Harness& harness : targets()[GetParam()].harnesses) {
    const Seeds seeds = harness.seeds();
    Random random(Key(1));
    for (size_t round = 0; round < seeds.size() + kMutations; ++round) {
      const std::string& seed = seeds[round % seeds.size()];
      const std::vector<uint8_t> input = exact(round < seeds.size() ? seed : mutated(seed, random));
      Input in(as_text(input));
      ASSERT_NO_THROW(harness.run(in)) << harness.name << ": " << printable(as_text(input));
    }
  }
}

// A change of format could leave a harness with seeds that fail at their first byte.
TEST_P(Fuzz, HasSeedsThatAreAccepted) {
  for (const Harness& harness : targets()[GetParam()].harnesses) {
    if (harness.seeds == noise) continue;
    outcomes = {};
    for (const std::string& seed : harness.seeds()) {
      Input in(seed);
      harness.run(in);
    }
    EXPECT_TRUE(outcomes.accepted > 0 || outcomes.refused == 0) << harness.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::Range<size_t>(0, targets().size()),
                         [](const auto& test) { return std::string(targets()[test.param].name); });

}  // namespace
}  // namespace stoker::fuzz

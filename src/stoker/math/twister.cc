#include "stoker/math/twister.h"

#include <algorithm>
#include <array>

namespace stoker {

bool twister_reaches(std::span<const uint32_t, kTwisterWords> earlier,
                     std::span<const uint32_t, kTwisterWords> later) {
  constexpr size_t kLag = 397;
  constexpr int kMostRefills = 1 << 17;
  // The present words, and then the next ones, each of which follows from three before it.
  std::array<uint32_t, 2 * kTwisterWords> words{};
  std::ranges::copy(earlier, words.begin());
  for (int refill = 0; refill < kMostRefills; ++refill) {
    if (std::equal(later.begin(), later.end(), words.begin())) return true;
    for (size_t i = 0; i < kTwisterWords; ++i) {
      const uint32_t joined = (words[i] & 0x80000000) | (words[i + 1] & 0x7fffffff);
      words[i + kTwisterWords] =
          words[i + kLag] ^ (joined >> 1) ^ ((0 - (joined & 1)) & 0x9908b0df);
    }
    std::copy(words.begin() + kTwisterWords, words.end(), words.begin());
  }
  return false;
}

}  // namespace stoker

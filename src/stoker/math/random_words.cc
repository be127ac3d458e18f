#include "stoker/math/random_words.h"

#include <cstring>

namespace stoker {

void draw_words(Random& random, std::span<uint32_t> words) {
  // A copy stays in registers, since the stores cannot alias it.
  Random own = random;
  for (size_t at = 0; at < words.size(); at += 2) {
    const uint64_t bits = own.bits();
    std::memcpy(&words[at], &bits, sizeof bits);
  }
  random = own;
}

}  // namespace stoker

#include "stoker/math/random.h"

namespace stoker {

uint64_t Random::below(uint64_t bound) {
  // The lowest (2^64 mod bound) values would make small results more likely.
  const uint64_t rejected = (0 - bound) % bound;
  uint64_t value = bits();
  while (value < rejected) value = bits();
  return value % bound;
}

int Random::between(int low, int high) {
  const auto count = static_cast<uint64_t>(int64_t{high} - low + 1);
  return static_cast<int>(low + static_cast<int64_t>(below(count)));
}

}  // namespace stoker

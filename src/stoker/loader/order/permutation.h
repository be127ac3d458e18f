#pragma once

#include <array>
#include <cstdint>

#include "stoker/math/random.h"

namespace stoker {

// A shuffle of 0..size-1 that takes constant memory and, on average, constant time: a Feistel
// network on the next power of two, applied again until the result is in range. It decides users'
// batches, so it never changes.
class Permutation {
 public:
  Permutation(uint64_t size, Key key);

  // `position` is below the size.
  uint64_t operator()(uint64_t position) const;

 private:
  uint64_t size_;
  int low_bits_;
  uint64_t low_mask_;
  uint64_t high_mask_;
  std::array<uint64_t, 8> round_keys_{};
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <optional>

#include "stoker/base/random.h"
#include "stoker/loader/permutation.h"
#include "stoker/loader/seed.h"

namespace stoker {

// One epoch: which sample stands at each position, and the key of its augmentations. Positions
// past the end are padding, which starts over at the first sample with keys of its own.
class EpochOrder {
 public:
  EpochOrder(uint64_t size, bool shuffle, Seed seed, uint64_t epoch);

  // The size is not 0.
  uint64_t index_at(uint64_t position) const {
    if (position >= size_) position %= size_;
    return permutation_ ? (*permutation_)(position) : position;
  }
  Key key_at(uint64_t position) const { return samples_.child(position); }

 private:
  uint64_t size_;
  std::optional<Permutation> permutation_;
  Key samples_;
};

}  // namespace stoker

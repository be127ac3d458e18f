#pragma once

#include <cstdint>
#include <string>

#include "stoker/loader/order/position.h"
#include "stoker/loader/order/seed.h"

namespace stoker {

// What a checkpoint keeps of a loader. Equal on all ranks, and good for any batch and world sizes.
struct LoaderState {
  Seed seed;
  Cursor cursor;
  bool shuffle = false;
  uint64_t dataset_size = 0;
  uint64_t dataset_identity = 0;
  // Empty, or all that decides the order besides `shuffle`, in words.
  std::string sampler = {};
  // These two only where blocks are shuffled. `slots` is the Position's.
  uint64_t block_size = 0;
  uint64_t slots = 0;
};

// Throws a UsageError that names the difference, unless a loader whose state is `own` can go on
// from `saved`. Their seeds may differ: the saved one wins.
void check_resumable(const LoaderState& saved, const LoaderState& own);

}  // namespace stoker

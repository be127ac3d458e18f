#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "stoker/loader/order/block_order.h"
#include "stoker/loader/order/permutation.h"
#include "stoker/loader/order/seed.h"
#include "stoker/loader/order/weighted_draws.h"
#include "stoker/math/random.h"

namespace stoker {

// One epoch: which sample stands at each position, and the keys of all that is random in it.
// Positions past the end are padding, which starts over at the first sample with keys of its own.
class EpochOrder {
 public:
  // With `weighted`, the samples are its draws, and `size` is its count. `blocks` says how to
  // shuffle.
  EpochOrder(uint64_t size, bool shuffle, Seed seed, uint64_t epoch,
             std::shared_ptr<const WeightedDraws> weighted = nullptr, Blocks blocks = {});

  // The sample at a position. The order's size must not be 0.
  uint64_t index_at(uint64_t position) const;
  // Null unless the order shuffles blocks.
  const BlockOrder* blocks() const { return blocks_ ? &*blocks_ : nullptr; }

  // The key for the transform of the sample at a position.
  Key key_at(uint64_t position) const { return samples_.child(position); }
  // The key for random steps on the whole batch that starts at a position.
  Key batch_key_at(uint64_t position) const;
  // The keys for what runs once an epoch or outside its order: samplers, workers' set-up and
  // iterable datasets.
  Key sampler_key() const;
  Key workers_key() const;

 private:
  uint64_t size_;
  Key epoch_;
  Key order_;
  Key samples_;
  std::optional<Permutation> permutation_;
  std::optional<BlockOrder> blocks_;
  std::shared_ptr<const WeightedDraws> weighted_;
  std::vector<uint64_t> draws_;  // if weighted, without replacement
};

}  // namespace stoker

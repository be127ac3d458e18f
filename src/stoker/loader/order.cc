#include "stoker/loader/order.h"

namespace stoker {
namespace {

// The children of an epoch's key.
constexpr uint64_t kPermutation = 0;
constexpr uint64_t kSamples = 1;

}  // namespace

EpochOrder::EpochOrder(uint64_t size, bool shuffle, Seed seed, uint64_t epoch) : size_(size) {
  const Key key = seed.key().child(epoch);
  if (shuffle) permutation_.emplace(size, key.child(kPermutation));
  samples_ = key.child(kSamples);
}

}  // namespace stoker

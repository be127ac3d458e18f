#include "stoker/loader/order/order.h"

namespace stoker {
namespace {

// The children of an epoch's key.
constexpr uint64_t kOrder = 0;
constexpr uint64_t kSamples = 1;
constexpr uint64_t kBatches = 2;
constexpr uint64_t kSampler = 3;
constexpr uint64_t kWorkers = 4;

}  // namespace

EpochOrder::EpochOrder(uint64_t size, bool shuffle, Seed seed, uint64_t epoch,
                       std::shared_ptr<const WeightedDraws> weighted, Blocks blocks)
    : size_(size),
      epoch_(seed.epoch_key(epoch)),
      order_(seed.order_key(epoch)),
      samples_(epoch_.child(kSamples)),
      weighted_(std::move(weighted)) {
  if (weighted_) {
    if (!weighted_->replacement()) draws_ = weighted_->draw_all(order_.child(kOrder));
  } else if (shuffle && blocks.size > 0 && size > 0) {
    blocks_.emplace(size, blocks, order_.child(kOrder));
  } else if (shuffle) {
    permutation_.emplace(size, order_.child(kOrder));
  }
}

uint64_t EpochOrder::index_at(uint64_t position) const {
  if (position >= size_) position %= size_;
  if (blocks_) return (*blocks_)(position);
  if (!weighted_) return permutation_ ? (*permutation_)(position) : position;
  return draws_.empty() ? weighted_->draw(order_.child(kOrder).child(position)) : draws_[position];
}

Key EpochOrder::batch_key_at(uint64_t position) const {
  return epoch_.child(kBatches).child(position);
}

Key EpochOrder::sampler_key() const { return order_.child(kSampler); }

Key EpochOrder::workers_key() const { return epoch_.child(kWorkers); }

}  // namespace stoker

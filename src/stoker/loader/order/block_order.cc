#include "stoker/loader/order/block_order.h"

#include <algorithm>

namespace stoker {
namespace {

// The children of the order's key.
constexpr uint64_t kShift = 0;
constexpr uint64_t kBlocks = 1;
constexpr uint64_t kRuns = 2;

// Staggering costs a slot one more request, which a stretch of fewer blocks would notice.
constexpr uint64_t kLeastBlocksToStagger = 8;

}  // namespace

BlockOrder::BlockOrder(uint64_t size, Blocks blocks, Key key)
    : size_(size),
      block_size_(blocks.size),
      slots_(blocks.slots),
      shift_(Random(key.child(kShift)).below(size)),
      whole_blocks_(std::max<uint64_t>(size / block_size_, 1), key.child(kBlocks)),
      runs_(key.child(kRuns)) {}

BlockOrder::Run BlockOrder::run_at(uint64_t position) const {
  const uint64_t slot = position % slots_;
  const uint64_t longer_slots = size_ % slots_;
  const uint64_t length = size_ / slots_ + (slot < longer_slots ? 1 : 0);
  uint64_t low = slot * (size_ / slots_) + std::min(slot, longer_slots);
  uint64_t high = low + length;

  // A slot leaves the first few samples of its stretch for last, so that the slots take turns to
  // begin a block and every step asks the same of the storage.
  const uint64_t deferred =
      length / block_size_ < kLeastBlocksToStagger
          ? 0
          : (2 * block_size_ - low % block_size_ - (slot % block_size_ + 1)) % block_size_;
  uint64_t place = low + deferred + position / slots_;
  if (place < high) {
    low += deferred;
  } else {
    place -= length;
    high = low + deferred;
  }

  const uint64_t block_start = place - place % block_size_;
  low = std::max(low, block_start);
  high = std::min(high, block_start + block_size_);
  return {position - (place - low) * slots_, high - low, low};
}

uint64_t BlockOrder::operator()(uint64_t position) const {
  const Run run = run_at(position);
  uint64_t place = run.start;
  if (run.count > 1) {
    place += Permutation(run.count, runs_.child(run.start))((position - run.first) / slots_);
  }
  // What is left over after the whole blocks ends the sequence.
  if (const uint64_t block = place / block_size_; block < size_ / block_size_) {
    place = whole_blocks_(block) * block_size_ + place % block_size_;
  }
  return (place + shift_) % size_;
}

}  // namespace stoker

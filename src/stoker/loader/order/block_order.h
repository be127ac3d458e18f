#pragma once

#include <cstdint>

#include "stoker/loader/order/permutation.h"
#include "stoker/math/random.h"

namespace stoker {

struct Blocks {
  // Samples in a block; 0 for an order without blocks.
  uint64_t size = 0;
  // The global batch size that the order is laid out for.
  uint64_t slots = 0;
};

// A shuffle of 0..size-1 for storage that seeks slowly (docs/reference/storage.md). The blocks are
// shuffled and put end to end, and each slot of the global batch walks its own stretch of that
// sequence. So the rows of a batch come from different blocks, and a block is read by one rank. It
// takes constant time and memory. It decides users' batches, so it never changes.
class BlockOrder {
 public:
  // What one slot takes of one block: neighbouring samples, which come in a shuffled order at the
  // positions first, first + slots, and so on.
  struct Run {
    uint64_t first = 0;
    uint64_t count = 0;
    uint64_t start = 0;  // in the sequence
  };

  // `size` and both numbers in `blocks` are above 0.
  BlockOrder(uint64_t size, Blocks blocks, Key key);

  uint64_t slots() const { return slots_; }

  // In run_at() and operator(), `position` is below the size.
  Run run_at(uint64_t position) const;
  uint64_t operator()(uint64_t position) const;

 private:
  uint64_t size_;
  uint64_t block_size_;
  uint64_t slots_;
  uint64_t shift_;  // of the blocks' borders, so that each epoch has other blocks
  Permutation whole_blocks_;
  Key runs_;
};

}  // namespace stoker

// How a global batch is cut into micro-batches, which rank computes which, and how their gradients
// meet. Every rank makes the same plan. The micro-batches, their weights, their keys and the order
// of the additions depend only on the batch, and never on the ranks.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "stoker/ddp/sum_tree.h"
#include "stoker/math/random.h"

namespace stoker {

// Throws UsageError, with the numbers that would do, unless `ranks` with `batch_size` rows each can
// take equally many micro-batches of `size` rows.
void check_micro_batch_size(uint64_t batch_size, uint64_t ranks, uint64_t size);

// One rank's part of a global batch. The parts follow each other in the order of the ranks.
struct RankRows {
  uint64_t rows = 0;  // without padding
  // Whether the rank must run its loop even if no micro-batch is left for it. A GradScaler cannot
  // step before it has scaled a loss.
  bool must_run = false;
};

struct MicroBatch {
  Interval rows;         // among those that the rank has after the move
  Key key;               // of its random numbers
  double weight = 1;     // its share of a whole micro-batch's rows; 0 if it counts for nothing
  size_t additions = 0;  // as SumStack::push() returns
};

class MicroPlan {
 public:
  // Adds the second of two partial sums to the first.
  using Addition = std::pair<size_t, size_t>;

  // With `joins_lone_row`, a last row that would be alone joins the micro-batch before it, as batch
  // normalization needs. Throws UsageError if there is no row, or `size` is 0.
  MicroPlan(std::vector<RankRows> ranks, uint64_t size, bool joins_lone_row);

  // What the sum of the weighted gradients is divided by.
  double total_weight() const;

  // Whether some rank computes rows that another holds, as in an epoch's short last batch.
  bool moves_rows() const;
  // For each rank, which of `from`'s own rows it needs.
  std::vector<Interval> rows_sent_by(size_t from) const;
  // `key` is the global batch's.
  std::vector<MicroBatch> micro_batches(size_t rank, Key key) const;

  // How many partial sums each rank is left with.
  std::vector<size_t> sum_counts() const;
  // The additions that leave the total in sum 0. The sums are numbered as they are exchanged: every
  // rank's first, then the second of each rank that has one, and so on. The additions of one level
  // are independent of each other.
  std::vector<std::vector<Addition>> levels() const;

 private:
  Interval micro_batches_of(size_t rank) const;
  Interval rows_of(Interval micro_batches) const;
  Interval rows_needed_by(size_t rank) const;
  Interval rows_held_by(size_t rank) const;
  std::vector<Interval> sums_of(size_t rank) const;

  std::vector<RankRows> ranks_;
  std::vector<uint64_t> starts_;  // of each rank's rows, and then their end
  uint64_t size_;
  uint64_t count_ = 0;
};

}  // namespace stoker

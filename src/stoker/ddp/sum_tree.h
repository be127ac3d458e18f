// The one order in which the gradients of a batch's micro-batches are added.
//
// It is a binary tree over their numbers: 0 + 1, 2 + 3 and so on, then those sums in pairs, and an
// odd one out waits for the next level. Users' weights depend on it, so it never changes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace stoker {

// The numbers from `begin` up to `end`, which is left out.
struct Interval {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

// Follows partial sums that arrive in order, and tells when two of them are to be added. It holds
// at most two for each level of the tree.
class SumStack {
 public:
  // `count` is the number of micro-batches on all ranks together.
  explicit SumStack(uint64_t count) : count_(count) {}

  // `sum` is a node of the tree that starts where the previous one ended. Returns how often the
  // latest sum must now be added to the one before it.
  size_t push(Interval sum);
  // What each partial sum covers, the oldest first.
  const std::vector<Interval>& sums() const { return sums_; }

 private:
  uint64_t count_;
  std::vector<Interval> sums_;
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <vector>

#include "stoker/math/random.h"

namespace stoker {

// The distribution of torch's WeightedRandomSampler. Immutable.
class WeightedDraws {
 public:
  // An epoch has `count` draws. Throws UsageError for weights that are negative or not finite, or
  // where too few are above 0.
  WeightedDraws(std::vector<double> weights, uint64_t count, bool replacement);

  uint64_t count() const { return count_; }
  bool replacement() const { return replacement_; }

  // For sampling with replacement: one draw, in logarithmic time.
  uint64_t draw(Key key) const;
  // For sampling without replacement: a whole epoch's draws in order, which takes a sort.
  std::vector<uint64_t> draw_all(Key key) const;

 private:
  std::vector<double> values_;  // the weights; with replacement, their running sums
  uint64_t count_;
  bool replacement_;
};

}  // namespace stoker

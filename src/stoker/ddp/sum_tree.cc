#include "stoker/ddp/sum_tree.h"

#include <algorithm>
#include <bit>

namespace stoker {
namespace {

bool are_siblings(Interval left, Interval right, uint64_t count) {
  const uint64_t width = left.size();
  return std::has_single_bit(width) && left.begin % (2 * width) == 0 &&
         right.end == std::min(left.end + width, count);
}

}  // namespace

size_t SumStack::push(Interval sum) {
  size_t additions = 0;
  for (; !sums_.empty() && are_siblings(sums_.back(), sum, count_); ++additions) {
    sum.begin = sums_.back().begin;
    sums_.pop_back();
  }
  sums_.push_back(sum);
  return additions;
}

}  // namespace stoker

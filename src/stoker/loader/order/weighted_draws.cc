#include "stoker/loader/order/weighted_draws.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stoker/base/error.h"
#include "stoker/math/portable_math.h"

namespace stoker {

WeightedDraws::WeightedDraws(std::vector<double> weights, uint64_t count, bool replacement)
    : values_(std::move(weights)), count_(count), replacement_(replacement) {
  double total = 0;
  uint64_t positive = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    total += values_[i];
    if (values_[i] < 0 || !std::isfinite(total)) {
      throw UsageError(
          fmt::format("The sampler's weight {} is {}. Weights must be finite and not negative.", i,
                      values_[i]));
    }
    positive += values_[i] > 0 ? 1 : 0;
    if (replacement) values_[i] = total;
  }
  if (positive < (replacement ? 1 : count)) {
    throw UsageError(fmt::format(
        "The sampler cannot draw {} samples {} replacement: only {} weights are above 0.", count,
        replacement ? "with" : "without", positive));
  }
}

uint64_t WeightedDraws::draw(Key key) const {
  // From above 0 up to the total, so that a weight of 0 is never the first to reach it.
  const double point = std::max((1 - Random(key).uniform()) * values_.back(), 0x1p-1074);
  return std::ranges::lower_bound(values_, point) - values_.begin();
}

std::vector<uint64_t> WeightedDraws::draw_all(Key key) const {
  // A race of exponential times, with the weights as rates (Efraimidis and Spirakis).
  std::vector<std::pair<double, uint64_t>> arrivals;
  Random random(key);
  for (uint64_t i = 0; i < values_.size(); ++i) {
    const double time = -portable_log(1 - random.uniform());
    if (values_[i] > 0) arrivals.emplace_back(time / values_[i], i);
  }
  std::ranges::sort(arrivals);
  std::vector<uint64_t> draws(count_);
  for (uint64_t i = 0; i < count_; ++i) draws[i] = arrivals[i].second;
  return draws;
}

}  // namespace stoker

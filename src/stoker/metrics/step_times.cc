#include "stoker/metrics/step_times.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "stoker/text/humanize.h"

namespace stoker {
namespace {

constexpr double kAny = std::numeric_limits<double>::max();

}  // namespace

void StepTimes::Bin::add(double steps, const StepTime& time) {
  count += steps;
  sum.seconds += time.seconds;
  sum.peer_seconds += time.peer_seconds;
  sum.data_seconds += time.data_seconds;
}

void StepTimes::add(const StepTime& step) {
  const auto microseconds = static_cast<uint32_t>(std::clamp(step.seconds * 1e6, 0.0, 2e9));
  bins_[std::bit_width(microseconds)].add(1, step);
}

StepTimes& StepTimes::operator+=(const StepTimes& more) {
  for (size_t i = 0; i < bins_.size(); ++i) bins_[i].add(more.bins_[i].count, more.bins_[i].sum);
  return *this;
}

StepTimes::Bin StepTimes::sum_below(double seconds) const {
  Bin all;
  for (const Bin& bin : bins_) {
    if (ratio(bin.sum.seconds, bin.count) < seconds) all.add(bin.count, bin.sum);
  }
  return all;
}

double StepTimes::count() const { return sum_below(kAny).count; }

double StepTimes::seconds() const { return sum_below(kAny).sum.seconds; }

double StepTimes::median() const {
  double left = count() / 2;
  for (const Bin& bin : bins_) {
    left -= bin.count;
    if (bin.count > 0 && left <= 0) return bin.sum.seconds / bin.count;
  }
  return 0;
}

StepTime StepTimes::without_pauses(double wait_seconds) const {
  const Bin all = sum_below(kAny);
  const Bin usual = sum_below(std::max(0.25, 30 * (median() + ratio(wait_seconds, all.count))));
  if (all.count - usual.count > std::max(1.0, all.count / 20)) return all.sum;
  const double scale = ratio(all.count, usual.count);
  return {usual.sum.seconds * scale, usual.sum.peer_seconds * scale,
          usual.sum.data_seconds * scale};
}

}  // namespace stoker

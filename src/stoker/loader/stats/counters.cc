#include "stoker/loader/stats/counters.h"

#include <algorithm>

namespace stoker {

WorkCounters combine(const WorkCounters& a, const WorkCounters& b, double factor) {
  auto numbers = std::bit_cast<WorkNumbers>(a);
  const auto more = std::bit_cast<WorkNumbers>(b);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] += factor * more[i];
  return std::bit_cast<WorkCounters>(numbers);
}

LoopCounters& LoopCounters::operator+=(const LoopCounters& more) {
  batches += more.batches;
  samples += more.samples;
  startup_seconds += more.startup_seconds;
  restarts += more.restarts;
  restart_seconds += more.restart_seconds;
  steps += more.steps;
  steady_samples += more.steady_samples;
  wait_seconds += more.wait_seconds;
  longest_wait = std::max(longest_wait, more.longest_wait);
  asleep_seconds += more.asleep_seconds;
  return *this;
}

}  // namespace stoker

#include "stoker/remote/hedging.h"

#include <algorithm>

namespace stoker {

Clock::duration Hedging::limit(uint64_t bytes) const {
  // A busy machine can keep a thread from its reply for about this long.
  constexpr double kLeastSeconds = 0.1;
  constexpr double kFirstSeconds = 1;
  constexpr double kTimesUsual = 4;
  // A smaller reply takes no less time.
  constexpr double kSmallBytes = 256e3;
  const double usual = seconds_;
  const double larger = static_cast<double>(bytes) / std::max(bytes_.load(), kSmallBytes);
  const double seconds = usual == 0 ? kFirstSeconds : std::max(kLeastSeconds, kTimesUsual * usual);
  return std::chrono::round<Clock::duration>(
      std::chrono::duration<double>(seconds * std::clamp(larger, 1.0, 1e3)));
}

bool Hedging::take_turn() {
  for (int credit = credit_; credit >= kRequestsPerHedge;) {
    if (credit_.compare_exchange_weak(credit, credit - kRequestsPerHedge)) return true;
  }
  return false;
}

void Hedging::record(Clock::duration time, uint64_t bytes) {
  const double weight = seconds_ == 0 ? 1 : 1.0 / 16;
  seconds_ = seconds_ + weight * (seconds_of(time) - seconds_);
  bytes_ = bytes_ + weight * (static_cast<double>(bytes) - bytes_);
  if (credit_ < kMostCredit) ++credit_;
}

}  // namespace stoker

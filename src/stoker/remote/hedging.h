// When to send a second request beside a slow one. It decides speed alone, never a result.
#pragma once

#include <atomic>
#include <cstdint>

#include "stoker/base/clock.h"

namespace stoker {

// Knows how long one kind of request to one server usually takes. It has no lock, so any thread may
// call it, also in a forked child. Threads that record at once may lose a measurement.
class Hedging {
 public:
  // The age at which a request for `bytes` counts as slow.
  Clock::duration limit(uint64_t bytes) const;

  // Whether a second request may be sent, which it then counts. They are rationed, since they only
  // add to the load if all requests have become slow.
  bool take_turn();

  void record(Clock::duration time, uint64_t bytes);

 private:
  static constexpr int kRequestsPerHedge = 32;
  static constexpr int kMostCredit = 8 * kRequestsPerHedge;

  // Recent means.
  std::atomic<double> seconds_ = 0;
  std::atomic<double> bytes_ = 0;
  std::atomic<int> credit_ = kMostCredit;
};

}  // namespace stoker

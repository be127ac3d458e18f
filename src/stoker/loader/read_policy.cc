#include "stoker/loader/read_policy.h"

#include <algorithm>

namespace stoker {
namespace {

// Less than a round trip to the fastest disk, and more than a wait for a lock.
constexpr std::chrono::microseconds kBlocked{50};
// How many reads it takes to forget a slow one.
constexpr int kMemory = 128;

}  // namespace

ReadPolicy::ReadPolicy(bool reads_are_cheap)
    : fewest_(reads_are_cheap ? 0 : 2), readers_(fewest_) {}

void ReadPolicy::record(bool blocked) {
  if (blocked) {
    readers_ = std::min(readers_ + 1, kMostReaders);
    quick_in_a_row_ = 0;
  } else if (++quick_in_a_row_ == kMemory) {
    readers_ = std::max(readers_ / 2, fewest_);
    quick_in_a_row_ = 0;
  }
}

void BlockMeter::start() {
  if (reads_to_watch_ > 0) {
    started_ = ThreadTimes::now();
  } else {
    started_.wall = Clock::now();
  }
}

bool BlockMeter::stop() {
  const bool watched = reads_to_watch_ > 0;
  if (Clock::now() - started_.wall < kBlocked) {
    if (watched) --reads_to_watch_;
    return false;
  }
  reads_to_watch_ = kMemory;
  return watched && ThreadTimes::now().blocked_since(started_) >= kBlocked;
}

}  // namespace stoker

#include "stoker/loader/read/read_policy.h"

#include <algorithm>

#include "stoker/storage/read_allowance.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// Less than a round trip to the fastest disk, and more than a wait for a lock.
constexpr auto kBlocked = 50us;
// More than a local SSD takes.
constexpr auto kSlow = 1ms;
// A reader for each such share of the latency makes 10,000 reads a second.
constexpr auto kLatencyPerReader = 100us;
// A read that takes longer stands in a queue, which more readers would only lengthen.
constexpr auto kCongested = 2s;
constexpr int kReadersUnderCongestion = 8;
// How many reads it takes to forget a slow one, and how many make a recent mean.
constexpr int kMemory = 128;
constexpr int kRecent = 16;

}  // namespace

// Each reader may hold a file open.
ReadPolicy::ReadPolicy(bool reads_are_cheap)
    : fewest_(reads_are_cheap ? 0 : kAssuredReaders),
      most_(affordable_threads(kMostReaders)),
      readers_(fewest_) {}

size_t ReadPolicy::rows_ahead() const {
  return static_cast<size_t>(std::max(8 * kUsualReaders, 4 * readers_));
}

size_t ReadPolicy::bytes_ahead() const {
  return static_cast<size_t>(std::max(kUsualReaders, readers_)) << 20;
}

bool ReadPolicy::is_slow() const { return slow_share_ > 0.25; }

void ReadPolicy::record(Clock::duration blocked) {
  slow_share_ += ((blocked >= kSlow ? 1 : 0) - slow_share_) / kRecent;
  if (blocked == 0s) {
    if (++quick_in_a_row_ < kMemory) return;
    readers_ = std::max(readers_ / 2, fewest_);
  } else if (blocked > kCongested && readers_ >= kReadersUnderCongestion) {
    readers_ = std::max(readers_ - 1, kReadersUnderCongestion);
  } else {
    const int64_t useful = std::max<int64_t>(latency_ / kLatencyPerReader, kUsualReaders);
    const int most = static_cast<int>(std::min<int64_t>(useful, most_));
    // Down by one at a time, so that a jittering latency does not end and start threads in crowds.
    readers_ = std::max(std::min(readers_ + (blocked >= kSlow ? 3 : 1), most), readers_ - 1);
  }
  quick_in_a_row_ = 0;
  if (blocked > 0s) latency_ += (blocked - latency_) / (latency_ == 0s ? 1 : kRecent);
}

void BlockMeter::start() {
  if (reads_to_watch_ > 0) {
    started_ = ThreadTimes::now();
  } else {
    started_.wall = Clock::now();
  }
}

Clock::duration BlockMeter::stop() {
  const bool watched = reads_to_watch_ > 0;
  if (Clock::now() - started_.wall < kBlocked) {
    if (watched) --reads_to_watch_;
    return {};
  }
  reads_to_watch_ = kMemory;
  if (!watched) return {};
  const Clock::duration blocked = ThreadTimes::now().blocked_since(started_);
  return blocked >= kBlocked ? blocked : Clock::duration();
}

}  // namespace stoker

// How many threads should read ahead, and how far. It decides speed alone, never a result.
#pragma once

#include <cstddef>

#include "stoker/base/clock.h"

namespace stoker {

// For reads that block briefly, as on a local disk, and for those that take long.
constexpr int kUsualReaders = 64;
constexpr int kMostReaders = 256;

// Adds readers for each read that blocks, which multiplies them with every round trip, up to a
// number that grows with the latency. Halves them while none blocks. Cheap reads need no reader: a
// decoder's own read lands in its own cache.
class ReadPolicy {
 public:
  explicit ReadPolicy(bool reads_are_cheap);

  int readers() const { return readers_; }
  // How far beyond the decoders they should read: several samples for each of them.
  size_t rows_ahead() const;
  size_t bytes_ahead() const;

  // Whether so many reads take so long that saving a round trip is worth a copy or a guess.
  bool is_slow() const;

  // 0 for a read that did not block.
  void record(Clock::duration blocked);

 private:
  int fewest_;
  int most_;
  int readers_;
  int quick_in_a_row_ = 0;
  Clock::duration latency_{};  // the recent mean, of the reads that blocked
  double slow_share_ = 0;
};

// Tells how long one thread's reads block. While they are quick it makes no system call, at the
// price of missing the first slow one.
class BlockMeter {
 public:
  void start();
  // How long the thread has blocked since start(); 0 if too briefly for any disk.
  Clock::duration stop();

 private:
  ThreadTimes started_;
  int reads_to_watch_ = 16;
};

}  // namespace stoker

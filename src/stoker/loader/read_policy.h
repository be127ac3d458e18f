// How many threads should read ahead. It decides speed alone, never a result.
#pragma once

#include "stoker/base/clock.h"

namespace stoker {

constexpr int kMostReaders = 64;

// Adds a reader for each read that blocks, which doubles them with every round trip, and halves
// them while none does. Cheap reads need no reader: a decoder's own read lands in its own cache.
class ReadPolicy {
 public:
  explicit ReadPolicy(bool reads_are_cheap);

  int readers() const { return readers_; }
  void record(bool blocked);

 private:
  int fewest_;
  int readers_;
  int quick_in_a_row_ = 0;
};

// Tells whether one thread's reads block. While they are quick it makes no system call, at the
// price of missing the first slow one.
class BlockMeter {
 public:
  void start();
  // Whether the thread has blocked since start().
  bool stop();

 private:
  ThreadTimes started_;
  int reads_to_watch_ = 16;
};

}  // namespace stoker

// How many threads should read ahead, and how far. It decides speed alone, never a result.
#pragma once

#include <cstddef>

#include "stoker/base/clock.h"

namespace stoker {

// The number of readers for reads that block briefly, as on a local disk, and the number for reads
// that take long.
constexpr int kUsualReaders = 64;
constexpr int kMostReaders = 256;

// Adds readers for each read that blocks, so their number multiplies with every round trip, up to a
// limit that grows with the latency. Halves their number while no read blocks. Cheap reads get no
// reader, because bytes that a decoder reads itself land in its own CPU cache.
class ReadPolicy {
 public:
  explicit ReadPolicy(bool reads_are_cheap);

  int readers() const { return readers_; }
  // How far ahead of the decoders the readers should be: several samples for each reader.
  size_t rows_ahead() const;
  size_t bytes_ahead() const;

  // Whether so many reads take so long that saving a round trip is worth a copy or a guess.
  bool is_slow() const;

  // Records how long one read blocked: 0 if it did not.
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

// What a thread did with its time: compute, wait for a CPU, or sleep.
#pragma once

#include <chrono>
#include <cstdint>

#include "stoker/base/clock.h"

namespace stoker {

// Sums over stretches of work. Whatever is not `blocked` was computing or waiting for a CPU.
struct ThreadUsage {
  double seconds = 0;
  double cpu_seconds = 0;
  double blocked_seconds = 0;
  // The blocked time of those stretches that read files. On macOS, all of it.
  double storage_seconds = 0;
  double bytes_read = 0;

  ThreadUsage& operator+=(const ThreadUsage& more);
};

// Tells a ThreadUsageMeter of the calling thread that another has read for it, while it slept.
void count_borrowed_read(uint64_t bytes);

// Measures stretches of work, each on one thread. That takes about 30 µs, so most stretches that
// follow a shorter one than 2 ms are only timed, and divided as the last measured one was.
class ThreadUsageMeter {
 public:
  void start();
  // `excused` is time in which the thread is known to have slept for another reason. It is left
  // out.
  ThreadUsage stop(std::chrono::nanoseconds excused = {});

  Clock::time_point started() const { return started_.times.wall; }

 private:
  struct Usage {
    static Usage now();

    ThreadTimes times;
    // These stay the same where the system does not tell.
    int64_t queued_nanoseconds = 0;
    int64_t bytes_read = 0;
    bool knows_bytes = false;
  };

  Usage started_;
  ThreadUsage last_measured_;
  // Until the next stretch is measured.
  std::chrono::nanoseconds credit_{};
};

}  // namespace stoker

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

// Records that another thread has read `bytes` for the calling thread while that slept, so that a
// ThreadUsageMeter counts the sleep as a wait for storage.
void count_borrowed_read(uint64_t bytes);

// The clock by which a loader's statistics time the calling thread.
Clock::time_point meter_now();

// Makes the statistics believe that the calling thread has slept, so that a test need not.
void feign_sleep(Clock::duration time);

// Measures stretches of work, each on one thread. A measurement takes about 30 µs, so at most one
// is made for each 2 ms of work. The stretches in between are only timed, and their time is divided
// between computing and blocking as that of the last measured stretch was.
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
  // How much more work may pass before the next stretch is measured.
  std::chrono::nanoseconds credit_{};
};

}  // namespace stoker

#pragma once

#include <chrono>
#include <cstdint>

namespace stoker {

using Clock = std::chrono::steady_clock;

inline double seconds_of(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}

// A moment in the life of the calling thread.
struct ThreadTimes {
  // Costs two system calls.
  static ThreadTimes now();

  // How long the thread has slept since `earlier`: wall time minus CPU time, but none if it only
  // waited for a CPU and the system can tell so.
  std::chrono::nanoseconds blocked_since(const ThreadTimes& earlier) const;

  Clock::time_point wall;
  std::chrono::nanoseconds cpu{};
  int64_t sleeps = 0;
  int64_t preemptions = 0;
};

}  // namespace stoker

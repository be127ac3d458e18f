#include "stoker/base/clock.h"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>

namespace stoker {

ThreadTimes ThreadTimes::now() {
  ThreadTimes times;
#ifdef RUSAGE_THREAD
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  times.sleeps = usage.ru_nvcsw;
  times.preemptions = usage.ru_nivcsw;
#endif
  times.wall = Clock::now();
  timespec cpu{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
  times.cpu = std::chrono::seconds(cpu.tv_sec) + std::chrono::nanoseconds(cpu.tv_nsec);
  return times;
}

std::chrono::nanoseconds ThreadTimes::blocked_since(const ThreadTimes& earlier) const {
  const bool counts_switches = sleeps + preemptions > 0;
  if (counts_switches && sleeps == earlier.sleeps) return {};
  return std::max(std::chrono::nanoseconds(0), (wall - earlier.wall) - (cpu - earlier.cpu));
}

}  // namespace stoker

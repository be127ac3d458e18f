// Keeps fork() from copying a process while a thread is inside code that has locks of its own.
#pragma once

#include <mutex>

namespace stoker {

// While one lives, fork() on another thread waits. Hold it only briefly, and never while waiting
// for another thread or a server. A thread may hold several.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ~ForkDelay();
};

// Locks a mutex so that a forked child finds it free, and the data behind it whole.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  const ForkDelay delay_;
  const std::lock_guard<std::mutex> lock_;
};

// Makes exit() wait for the ForkDelays that live, and stop every thread that begins another. Call
// it after a library has registered the exit handler that those threads must not run beside.
void stop_delayers_at_exit();

}  // namespace stoker

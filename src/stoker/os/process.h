#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <span>

#include "stoker/base/descriptor.h"

namespace stoker {

// Waits for an event, a signal or the end of `limit`, whichever comes first.
void wait_for_events(std::span<pollfd> interests, std::chrono::nanoseconds limit);

// Another process, child or not. It never reaps: the status is left for whoever started it. A
// forked copy of this process may only destroy it.
class Process {
 public:
  explicit Process(pid_t id);
  Process(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  bool has_ended() const;
  // For poll(): fires when the process ends. Some systems have no such event, so also call
  // has_ended() every so often.
  pollfd interest() const { return {handle_.number(), POLLIN, 0}; }
  // True if it ends within `limit`.
  bool wait(std::chrono::nanoseconds limit) const;
  // Sends SIGKILL, unless it has ended.
  void kill() const;

 private:
  pid_t id_;
  pid_t creator_ = getpid();
  bool was_parent_;
  Descriptor handle_;
};

// Kills this process once `owner` has ended, whatever its other threads are doing. Throws IoError.
void end_with(pid_t owner);

// Changes whenever this process forks, from the first call on.
uint64_t fork_count();

}  // namespace stoker

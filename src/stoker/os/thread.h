#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace stoker {

// Threads that nobody has to join, because one may be stuck on a dead mount for ever. A body must
// therefore own all that it uses, and use no static with a destructor. The threads take no
// asynchronous signal. Copies are the same group; any thread may call any method.
class ThreadGroup {
 public:
  ThreadGroup();

  // `name` is a literal of at most 15 characters. `body` must not throw. Throws IoError if the
  // system has no thread to give.
  void start(const char* name, std::function<void()> body) const;

  // Like start(), for a thread that the work can do without. False if the system has none to spare
  // (thread_allowance.h).
  bool try_start(const char* name, std::function<void()> body) const;

  // Starts up to `wanted` threads as try_start() does. Returns how many of them run `body`.
  int try_start_up_to(int wanted, const char* name, const std::function<void()>& body) const;

  // Like try_start_up_to(), but it starts the first as start() does.
  int start_up_to(int wanted, const char* name, const std::function<void()>& body) const;

  // True if, within `limit`, every body has returned and been destroyed.
  bool wait(std::chrono::nanoseconds limit) const;

 private:
  struct Count;
  struct Start;

  // Returns 0, or the error number.
  int launch(const char* name, std::function<void()>& body) const;

  std::shared_ptr<Count> count_;
};

}  // namespace stoker

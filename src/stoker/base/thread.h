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

  // True if, within `limit`, every body has returned and been destroyed.
  bool wait(std::chrono::nanoseconds limit) const;

 private:
  struct Count;
  struct Start;

  std::shared_ptr<Count> count_;
};

}  // namespace stoker

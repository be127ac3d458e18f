#include "stoker/os/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>

#include "stoker/os/cancellation.h"
#include "stoker/os/thread.h"

namespace stoker {

void for_each_in_parallel(size_t count, size_t threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t failed_at = count;  // guarded by mutex
  std::exception_ptr error;  // guarded by mutex
  const auto run = [&, cancelled = current_cancellation()] {
    const CancelRequestsWhen cancellation(cancelled);
    for (size_t number = 0; (number = next++) < count;) {
      try {
        work(number);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (number < failed_at) error = std::current_exception();
        failed_at = std::min(failed_at, number);
      }
    }
  };

  const ThreadGroup helpers;
  for (size_t started = 1; started < std::min(threads, count) && next < count; ++started) {
    try {
      if (!helpers.try_start("stoker-work", run)) break;
    } catch (const std::bad_alloc&) {
      break;  // The threads that there are do the work.
    }
  }
  run();
  while (!helpers.wait(std::chrono::hours(1))) {
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace stoker

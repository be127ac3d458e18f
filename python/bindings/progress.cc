#include "progress.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/os/cancellation.h"
#include "stoker/os/thread.h"
#include "waiting.h"

namespace stoker {

void run_with_progress(std::function<void(const ReportProgress&)> work, nb::handle show) {
  struct Shared {
    std::atomic<uint64_t> done = 0;
    std::atomic<uint64_t> total = 0;
    std::atomic<bool> cancelled = false;
    std::exception_ptr error;
  };
  const auto shared = std::make_shared<Shared>();
  const ThreadGroup thread;
  thread.start("stoker-progress", [shared, work = std::move(work)] {
    const CancelRequestsWhen cancellation(&shared->cancelled);
    try {
      work([&shared](uint64_t done, uint64_t total) {
        if (shared->cancelled) throw Error("The work was cancelled.");
        shared->done = done;
        shared->total = total;
      });
    } catch (...) {
      shared->error = std::current_exception();
    }
  });

  const auto has_ended = [&thread](std::chrono::nanoseconds limit) { return thread.wait(limit); };
  std::exception_ptr interruption;
  try {
    while (!wait_interruptibly(has_ended, 0.2)) {
      if (shared->total > 0 && !show.is_none()) show(shared->done.load(), shared->total.load());
    }
  } catch (const nb::python_error&) {
    interruption = std::current_exception();
  }
  if (interruption) {
    // As a rule it then gives back its locks before the caller can try again.
    shared->cancelled = true;
    without_gil([&] { has_ended(std::chrono::milliseconds(700)); });
    std::rethrow_exception(interruption);
  }
  if (shared->error) std::rethrow_exception(shared->error);
}

}  // namespace stoker

#include "stoker/os/jobs.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "stoker/os/cancellation.h"
#include "stoker/os/thread.h"

namespace stoker {
namespace {

struct Jobs {
  Jobs(uint64_t total, NumberedJob work) : count(total), job(std::move(work)) {}

  void work() {
    const CancelRequestsWhen cancellation(&cancelled);
    std::exception_ptr error;
    try {
      for (uint64_t number = next++; number < count && !cancelled; number = next++) {
        job(number, cancelled);
        ++done;
      }
      return;
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    if (!cancelled.exchange(true)) failure = std::move(error);
  }

  void throw_failure() {
    const std::lock_guard lock(mutex);
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }

  const uint64_t count;
  const NumberedJob job;
  std::atomic<uint64_t> next = 0;
  std::atomic<uint64_t> done = 0;
  std::atomic<bool> cancelled = false;
  std::mutex mutex;
  std::exception_ptr failure;  // guarded by mutex
};

}  // namespace

void run_jobs(uint64_t count, int threads, NumberedJob job,
              const std::function<void(uint64_t done)>& on_progress) {
  using std::chrono::milliseconds;
  if (count == 0) return;
  const auto jobs = std::make_shared<Jobs>(count, std::move(job));
  const ThreadGroup group;
  try {
    group.start_up_to(static_cast<int>(std::min<uint64_t>(threads, count)), "stoker-job",
                      [jobs] { jobs->work(); });
    while (!group.wait(milliseconds(100))) {
      jobs->throw_failure();
      if (on_progress) on_progress(jobs->done);
    }
    jobs->throw_failure();
  } catch (...) {
    jobs->cancelled = true;
    group.wait(milliseconds(250));
    throw;
  }
}

}  // namespace stoker

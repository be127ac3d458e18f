#include "waiting.h"

#include <unistd.h>

#include <algorithm>

#include "bindings.h"
#include "stoker/base/clock.h"
#include "stoker/storage/pending_requests.h"

namespace stoker {
namespace {

using Seconds = std::chrono::duration<double>;

// Seconds between looks for a signal.
constexpr double kPollInterval = 0.05;

// Before 3.14, an exiting Python answers a daemon thread's request for the GIL with pthread_exit.
// That unwinds the stack, and would abort in nanobind's handlers. Stop here, as 3.14 does.
void take_gil(PyThreadState* state) {
  struct Barrier {
    ~Barrier() {
      if (!unwinding) return;
      for (;;) pause();
    }
    bool unwinding = true;
  } barrier;
  PyEval_RestoreThread(state);
  barrier.unwinding = false;
}

}  // namespace

void without_gil(const std::function<void()>& work) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  take_gil(state);
  if (error) std::rethrow_exception(error);
}

bool wait_interruptibly(const std::function<bool(std::chrono::nanoseconds)>& wait, double timeout) {
  const Clock::time_point started = Clock::now();
  for (;;) {
    const double left =
        timeout > 0 ? timeout - Seconds(Clock::now() - started).count() : kPollInterval;
    if (left <= 0) return false;
    const auto limit = std::chrono::ceil<Clock::duration>(Seconds(std::min(left, kPollInterval)));
    bool done = false;
    without_gil([&] { done = wait(limit); });
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (done) return true;
    if (const std::optional<std::string> warning = new_stall_warning()) {
      if (PyErr_WarnEx(PyExc_UserWarning, warning->c_str(), 1) != 0) throw nb::python_error();
    }
  }
}

std::string describe_stall(double least_seconds) {
  const std::optional<Stall> stall = longest_stall();
  return stall && Seconds(stall->time).count() >= least_seconds ? stall->describe() + " " : "";
}

}  // namespace stoker

// Ways to wait that keep other Python threads, Ctrl-C and the interpreter's exit working. All are
// called with the GIL. What they run must touch no Python object.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "stoker/os/cancellation.h"
#include "stoker/os/thread.h"

namespace stoker {

// Unlike nb::gil_scoped_release, this is safe in a daemon thread while the interpreter exits.
void without_gil(const std::function<void()>& work);

// Repeats `wait`, which is true if it succeeded within its limit, and runs signal handlers in
// between; their exceptions pass through. False after `timeout` seconds, unless that is 0. It
// warns of storage that has stopped answering.
bool wait_interruptibly(const std::function<bool(std::chrono::nanoseconds)>& wait,
                        double timeout = 0);

// A sentence and a space on the request that storage has left unanswered for longest, if that is
// `least_seconds` or more. Otherwise empty.
std::string describe_stall(double least_seconds);

// Runs work that may be stuck on storage in a thread, which Ctrl-C abandons. So `work` must own all
// that it uses.
template <class Work>
std::invoke_result_t<Work> run_interruptibly(Work work) {
  struct Outcome {
    std::optional<std::invoke_result_t<Work>> result;
    std::exception_ptr error;
    std::atomic<bool> is_abandoned = false;
  };
  const auto outcome = std::make_shared<Outcome>();
  const ThreadGroup thread;
  thread.start("stoker-open", [outcome, work = std::move(work)] {
    const CancelRequestsWhen cancellation(&outcome->is_abandoned);
    try {
      outcome->result.emplace(work());
    } catch (...) {
      outcome->error = std::current_exception();
    }
  });
  try {
    wait_interruptibly([&](std::chrono::nanoseconds limit) { return thread.wait(limit); });
  } catch (...) {
    outcome->is_abandoned = true;
    throw;
  }
  if (outcome->error) std::rethrow_exception(outcome->error);
  return std::move(*outcome->result);
}

}  // namespace stoker

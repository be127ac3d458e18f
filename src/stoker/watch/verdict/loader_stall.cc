// A trainer waits for a batch that its loader's workers do not deliver.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "stoker/text/text.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;
using Frames = std::span<const std::string>;

// A forked worker's stack begins with the trainer's frames.
Frames own_frames(const LoaderWorker& worker) {
  const auto start = std::find_if(worker.frames.rbegin(), worker.frames.rend(), [](auto& frame) {
    return frame.find("multiprocessing/process.py") != std::string::npos;
  });
  return {start.base(), worker.frames.end()};
}

// The innermost line of the user's, or else the innermost line in the making of a batch. Empty for
// a worker that waits for a task.
std::string line_of(const LoaderWorker& worker) {
  const Frames frames = own_frames(worker);
  const auto users = std::find_if_not(frames.rbegin(), frames.rend(), is_library_frame);
  const bool fetches =
      std::ranges::any_of(frames, [](auto& frame) { return frame.ends_with(" in fetch"); });
  const std::string frame = users != frames.rend() ? *users : fetches ? frames.back() : "";
  return frame.substr(0, frame.rfind(" in "));
}

// A worker that shows no stack is computing, stopped, or held in the kernel.
const LoaderWorker& awaited_worker(const ProcessState& trainer) {
  return *std::ranges::max_element(trainer.workers, {}, [](const LoaderWorker& worker) {
    return std::tuple(!line_of(worker).empty(), worker.frames.empty(), -worker.activity.idle_for);
  });
}

// For how long the trainer has waited with none of its workers at work.
Millis idle_wait(const ProcessState& trainer) {
  Millis span = trainer.loading_for.value_or(0ms);
  for (const LoaderWorker& worker : trainer.workers)
    span = std::min(span, worker.activity.idle_for);
  return span;
}

std::string how_to_free(const ProcessState& trainer, const LoaderWorker& worker, bool is_at_work) {
  if (worker.activity.is_stopped) {
    return fmt::format("Continue it with `kill -CONT {}` on {}.", worker.pid,
                       printable(trainer.host));
  }
  if (is_at_work) return "If a batch can take this long, all is well.";
  // Locks sleep in a futex. Not every system tells where a process sleeps.
  const std::string& wait = worker.activity.kernel_wait;
  const bool may_be_a_lock = wait.empty() || wait.find("futex") != std::string::npos;
  if (!worker.was_forked || !may_be_a_lock) {
    return "See what that line waits for, such as storage, a server or a pipe.";
  }
  return fmt::format(
      "The likely cause is a lock that {} held when the worker was\n"
      "forked: in the worker it stays locked for ever. Pass multiprocessing_context=\"spawn\" to "
      "the\n"
      "DataLoader, and put the script's work under `if __name__ == \"__main__\":`.",
      worker.thread_at_fork.empty() ? "one of a library's threads"
                                    : printable(worker.thread_at_fork));
}

}  // namespace

std::optional<Finding> find_loader_stall(const std::vector<const ProcessState*>& processes,
                                         const Limits& limits) {
  const Millis patience = std::min(limits.stall_warning, limits.stall_timeout.value_or(kNever));
  Finding finding{.verdict = Verdict::kStalled};
  const ProcessState* first = nullptr;
  for (const ProcessState* process : processes) {
    finding.processes.push_back(process->id);
    const Millis waited = process->loading_for.value_or(0ms);
    if (process->workers.empty() || waited < patience || process->activity.is_stopped) continue;
    if (first == nullptr || idle_wait(*process) > idle_wait(*first)) first = process;
    if (process->rank >= 0) finding.culprits.push_back(process->rank);
    // Workers that compute or read may only be slow, but they may also loop for ever.
    const Millis hopeless = std::max(idle_wait(*process), waited / kTrickleLasts);
    finding.ends_job = finding.ends_job || hopeless >= limits.stall_timeout.value_or(kNever);
  }
  if (first == nullptr) return std::nullopt;

  const LoaderWorker& worker = awaited_worker(*first);
  const bool is_at_work = idle_wait(*first) < std::min<Millis>(2s, patience / 2);
  const std::string line = line_of(worker);
  finding.attempt = first->id;
  finding.subject = is_at_work ? "loader progress" : "loader";
  finding.message =
      fmt::format("{} has waited {} for a batch from a DataLoader worker (pid {}), which {}{}.",
                  first->rank >= 0 ? fmt::format("Rank {}", first->rank) : "The script",
                  describe(first->loading_for.value_or(0ms)), worker.pid,
                  line.empty() ? "" : fmt::format("is at {} and ", line),
                  describe_progress({.activity = worker.activity}));
  finding.fix = how_to_free(*first, worker, is_at_work);
  const Frames frames = own_frames(worker);
  finding.stack = {"the worker", {frames.begin(), frames.end()}};
  return finding;
}

}  // namespace stoker::watch

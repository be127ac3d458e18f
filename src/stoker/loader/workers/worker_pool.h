#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/loader/workers/worker_link.h"

namespace stoker {

// Supervises worker processes, each of which serves a WorkerPort. Replies come in the order of the
// tasks. It has no thread, and any thread may call it. Whatever sends or receives throws IoError.
// In a forked child only stop() and the destructor may be called, and they leave the workers alone.
class WorkerPool {
 public:
  // The time that a worker gets to finish its sample and flush its files, as in torch's loader.
  static constexpr std::chrono::milliseconds kGrace{5000};

  WorkerPool() = default;
  ~WorkerPool() { stop(); }

  // Takes charge of a process that holds the socket's other end. Until stop(), reaping it is left
  // to the caller.
  void adopt(pid_t process, Descriptor socket);

  void notify(size_t worker, ByteView notice);
  // Returns the task's ticket.
  uint64_t submit(size_t worker, ByteView task);

  // wait() and take() need a task that has not been taken. wait() returns true if, within `limit`,
  // the oldest task's reply has come or any worker has ended.
  bool wait(std::chrono::nanoseconds limit);
  // The oldest task's reply, if it has come.
  std::optional<Reply> take();

  std::optional<size_t> first_dead();
  // The ticket and row that the worker last said it was working on. Works after its death too.
  std::pair<uint64_t, int64_t> place_of(size_t worker);

  // Forgets every task that is not taken. Workers give them up at their next row.
  void cancel();

  // Asks the workers to end, without waiting, so that several pools can end side by side. From then
  // on, whatever needs a worker throws UsageError.
  void dismiss();
  // Dismisses the workers and returns at once. A thread kills those that are left `grace` after
  // they were first asked, and reaps them all. exit() waits for that thread last of all.
  void stop(std::chrono::nanoseconds grace = kGrace);
  // Dismisses the workers, and waits briefly for those that are between tasks, so that what they
  // write as they end is there afterwards.
  void wait_for_idle_workers();

  // True if, within `limit`, the workers of all stopped pools of this process have ended.
  static bool wait_for_stopped(std::chrono::nanoseconds limit);

 private:
  // These need mutex_.
  WorkerLink& link(size_t worker);
  void check_running() const;
  std::optional<size_t> find_death();

  const pid_t owner_ = getpid();
  std::mutex mutex_;
  // All guarded by mutex_.
  std::deque<WorkerLink> links_;
  std::deque<size_t> awaited_;  // the worker of each task
  uint64_t next_ticket_ = 1;
  std::optional<Clock::time_point> dismissed_;
};

}  // namespace stoker

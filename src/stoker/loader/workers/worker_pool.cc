#include "stoker/loader/workers/worker_pool.h"

#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "stoker/base/clock.h"
#include "stoker/base/error.h"
#include "stoker/os/thread.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// For systems that have no event for the end of a process.
constexpr std::chrono::nanoseconds kLookInterval = 50ms;
// A killed process that is stuck in the kernel ends when it wakes. Nobody waits for that.
constexpr std::chrono::nanoseconds kTimeToDie = 500ms;

void kill_at(Clock::time_point end_of_grace, const std::deque<WorkerLink>& links) {
  const auto wait_until = [&](Clock::time_point deadline) {
    for (const WorkerLink& each : links) each.process().wait(deadline - Clock::now());
  };
  wait_until(end_of_grace);
  for (const WorkerLink& each : links) each.process().kill();
  wait_until(Clock::now() + kTimeToDie);
}

// Short enough for Ctrl-C to work within a second.
constexpr std::chrono::nanoseconds kTimeForIdleWorkers = 500ms;

// The threads that see this process's stopped workers to their end. A forked child has none of its
// parent's.
const ThreadGroup& undertakers() {
  struct Owned {
    pid_t process = getpid();
    ThreadGroup threads;
  };
  static std::atomic<const Owned*> latest = [] {
    std::atexit([] { undertakers().wait(WorkerPool::kGrace + kTimeToDie); });
    return new Owned;
  }();
  const Owned* owned = latest;
  if (owned->process == getpid()) return owned->threads;
  auto fresh = std::make_unique<const Owned>();
  return latest.compare_exchange_strong(owned, fresh.get()) ? fresh.release()->threads
                                                            : owned->threads;
}

}  // namespace

void WorkerPool::adopt(pid_t process, Descriptor socket) {
  const std::lock_guard lock(mutex_);
  try {
    check_running();
    links_.emplace_back(process, std::move(socket));
  } catch (const Error&) {
    Process(process).kill();
    throw;
  }
}

void WorkerPool::notify(size_t worker, ByteView notice) {
  const std::lock_guard lock(mutex_);
  link(worker).channel().send(kNoticeFrame, 0, notice);
}

uint64_t WorkerPool::submit(size_t worker, ByteView task) {
  const std::lock_guard lock(mutex_);
  link(worker).channel().send(kTaskFrame, next_ticket_, task);
  awaited_.push_back(worker);
  return next_ticket_++;
}

bool WorkerPool::wait(std::chrono::nanoseconds limit) {
  const Clock::time_point deadline = Clock::now() + limit;
  std::vector<pollfd> interests;
  for (;;) {
    std::unique_lock lock(mutex_);
    check_running();
    ensure(!awaited_.empty(), "no task was submitted");
    for (WorkerLink& each : links_) each.exchange();
    if (links_[awaited_.front()].has_reply() || find_death()) return true;

    const std::chrono::nanoseconds left = deadline - Clock::now();
    if (left <= 0s) return false;
    interests.clear();
    for (WorkerLink& each : links_) {
      interests.push_back(each.channel().interest());
      interests.push_back(each.process().interest());
    }
    // Another thread may submit meanwhile. If it stops the pool, this wait at worst runs out.
    lock.unlock();
    wait_for_events(interests, std::min(left, kLookInterval));
  }
}

std::optional<Reply> WorkerPool::take() {
  const std::lock_guard lock(mutex_);
  ensure(!awaited_.empty(), "no task was submitted");
  WorkerLink& oldest = link(awaited_.front());
  // A worker may have replied just before its end.
  if (!oldest.has_reply()) oldest.exchange();
  if (!oldest.has_reply()) return std::nullopt;
  awaited_.pop_front();
  return oldest.take_reply();
}

std::optional<size_t> WorkerPool::first_dead() {
  const std::lock_guard lock(mutex_);
  return find_death();
}

std::pair<uint64_t, int64_t> WorkerPool::place_of(size_t worker) {
  const std::lock_guard lock(mutex_);
  const WorkerBoard& board = link(worker).board();
  return {board.ticket, board.row};
}

void WorkerPool::cancel() {
  const std::lock_guard lock(mutex_);
  awaited_.clear();
  for (WorkerLink& each : links_) each.want_only_from(next_ticket_);
}

void WorkerPool::dismiss() {
  if (getpid() != owner_) return;
  const std::lock_guard lock(mutex_);
  if (dismissed_) return;
  dismissed_ = Clock::now();
  for (WorkerLink& each : links_) {
    each.want_only_from(next_ticket_);
    each.channel().hang_up();
  }
}

void WorkerPool::wait_for_idle_workers() {
  if (getpid() != owner_) return;
  dismiss();
  const std::lock_guard lock(mutex_);
  for (const WorkerLink& each : links_) {
    const bool is_idle = each.board().ticket == 0 && each.board().row == 0;
    if (is_idle) each.process().wait(*dismissed_ + kTimeForIdleWorkers - Clock::now());
  }
}

bool WorkerPool::wait_for_stopped(std::chrono::nanoseconds limit) {
  return undertakers().wait(limit);
}

void WorkerPool::stop(std::chrono::nanoseconds grace) {
  if (getpid() != owner_) return;
  dismiss();
  const std::lock_guard lock(mutex_);
  if (links_.empty()) return;
  const auto links = std::make_shared<std::deque<WorkerLink>>(std::exchange(links_, {}));
  const auto end = [links, end_of_grace = *dismissed_ + grace] {
    kill_at(end_of_grace, *links);
    for (const WorkerLink& each : *links) waitpid(each.process().id(), nullptr, WNOHANG);
  };
  try {
    undertakers().start("stoker-reaper", end);
  } catch (const IoError&) {
    end();
  }
}

WorkerLink& WorkerPool::link(size_t worker) {
  check_running();
  return links_.at(worker);
}

void WorkerPool::check_running() const {
  if (dismissed_) throw UsageError("This pass's workers have been stopped. Begin a new pass.");
}

std::optional<size_t> WorkerPool::find_death() {
  for (size_t worker = 0; worker < links_.size(); ++worker) {
    WorkerLink& each = links_[worker];
    if (each.channel().at_end() || each.process().has_ended()) return worker;
  }
  return std::nullopt;
}

}  // namespace stoker

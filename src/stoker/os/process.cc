#include "stoker/os/process.h"

#include <pthread.h>
#include <sys/wait.h>

#ifdef __linux__
#include <sys/syscall.h>
#else
#include <sys/event.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>

#include "stoker/base/clock.h"
#include "stoker/os/thread.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

#ifdef __linux__
constexpr bool kForkKeepsHandle = true;
#else
constexpr bool kForkKeepsHandle = false;
#endif

// Becomes readable when the process ends. None before Linux 5.3, and in some sandboxes.
Descriptor open_handle([[maybe_unused]] pid_t id) {
#if defined(SYS_pidfd_open)
  return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, id, 0)));
#elif defined(__linux__)
  return {};
#else
  Descriptor queue(kqueue());
  struct kevent change{};
  EV_SET(&change, id, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
  if (!queue || kevent(queue.number(), &change, 1, nullptr, 0, nullptr) != 0) return {};
  return queue;
#endif
}

}  // namespace

void wait_for_events(std::span<pollfd> interests, std::chrono::nanoseconds limit) {
  const auto bounded = std::clamp<std::chrono::nanoseconds>(limit, 0s, 1h);
  poll(interests.data(), static_cast<nfds_t>(interests.size()),
       static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(bounded).count()));
}

Process::Process(pid_t id) : id_(id), was_parent_(getppid() == id), handle_(open_handle(id)) {}

// macOS closes a kqueue in a forked process, where its number may since have gone to another file.
Process::~Process() {
  if (!kForkKeepsHandle && getpid() != creator_) handle_.release();
}

bool Process::has_ended() const {
  if (handle_) {
    pollfd event = interest();
    return poll(&event, 1, 0) > 0;
  }
  if (was_parent_) return getppid() != id_;
  siginfo_t status{};
  if (waitid(P_PID, static_cast<id_t>(id_), &status, WEXITED | WNOHANG | WNOWAIT) == 0) {
    return status.si_pid != 0 && status.si_code != CLD_STOPPED;  // macOS reports stops unasked
  }
  return ::kill(id_, 0) != 0 && errno == ESRCH;
}

bool Process::wait(std::chrono::nanoseconds limit) const {
  const Clock::time_point deadline = Clock::now() + limit;
  while (!has_ended()) {
    const std::chrono::nanoseconds left = deadline - Clock::now();
    if (left <= 0s) return false;
    pollfd event = interest();
    wait_for_events({&event, 1}, handle_ ? left : std::min<std::chrono::nanoseconds>(left, 20ms));
  }
  return true;
}

void Process::kill() const {
  if (!has_ended()) ::kill(id_, SIGKILL);
}

// PR_SET_PDEATHSIG would fire when the thread that forked ends, and a pipe's end stays open in
// whatever the owner forks later.
void end_with(pid_t owner) {
  ThreadGroup().start("stoker-lifeline", [process = std::make_shared<Process>(owner)] {
    while (!process->wait(1h)) {
    }
    kill(getpid(), SIGKILL);
  });
}

uint64_t fork_count() {
  static std::atomic<uint64_t> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork([] { ++count; }, nullptr, nullptr);
  return count;
}

}  // namespace stoker

#include "stoker/os/thread.h"

#include <pthread.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>

#include "stoker/base/error.h"
#include "stoker/base/memory_limit.h"
#include "stoker/os/thread_allowance.h"

namespace stoker {
namespace {

// macOS would give half a megabyte.
constexpr size_t kStackSize = size_t{4} << 20;

// Threads that have been told to end take a moment to give their places back.
constexpr int kStartAttempts = 50;
constexpr std::chrono::milliseconds kPauseBetweenStarts{4};

// A thread inherits its creator's mask, so no signal can reach it before its first instruction.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Blocking a fault would only keep its handler from reporting it.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

void name_this_thread(const char* name) {
#ifdef __APPLE__
  pthread_setname_np(name);
#else
  pthread_setname_np(pthread_self(), name);
#endif
}

// In a library that Python has loaded, glibc allocates a thread's thread-local data at its first
// use, and ends the process if it cannot. For the C++ runtime that use would be the first
// exception, which may well be a std::bad_alloc.
void allocate_thread_data() {
  thread_local volatile int exceptions = 0;
  exceptions = exceptions + std::uncaught_exceptions();
}

}  // namespace

struct ThreadGroup::Count {
  void add(int& counter, int change) {
    const std::lock_guard lock(mutex);
    counter += change;
    if (counter == 0) none_left.notify_all();
  }

  std::mutex mutex;
  std::condition_variable none_left;
  // Both guarded by mutex.
  int running = 0;
  int unprepared = 0;  // of those, the ones that have not allocated their own data yet
};

struct ThreadGroup::Start {
  static void* run(void* argument) {
    const std::unique_ptr<Start> start(static_cast<Start*>(argument));
    Count& count = *start->count;
    name_this_thread(start->name);
    allocate_thread_data();
    count.add(count.unprepared, -1);
    start->body();
    start->body = nullptr;
    count_threads(-1);
    count.add(count.running, -1);
    return nullptr;
  }

  const char* name;
  std::function<void()> body;
  std::shared_ptr<Count> count;
};

ThreadGroup::ThreadGroup() : count_(std::make_shared<Count>()) {}

void ThreadGroup::start(const char* name, std::function<void()> body) const {
  int error = launch(name, body);
  if (error == EAGAIN) note_refused_thread();
  for (int attempt = 1; error == EAGAIN && attempt < kStartAttempts; ++attempt) {
    std::this_thread::sleep_for(kPauseBetweenStarts);
    error = launch(name, body);
  }
  if (error == 0) return;
  throw IoError::cannot(error, "start a thread",
                        error == ENOMEM ? "Raise the limit on memory (ulimit -v and -d)."
                                        : "Raise the limit on threads (ulimit -u, or the "
                                          "container's pids.max), or run fewer processes.");
}

bool ThreadGroup::try_start(const char* name, std::function<void()> body) const {
  if (!may_add_thread()) return false;
  const int error = launch(name, body);
  if (error == EAGAIN) note_refused_thread();
  return error == 0;
}

int ThreadGroup::try_start_up_to(int wanted, const char* name,
                                 const std::function<void()>& body) const {
  // The threads wait until all are started. If that reaches the system's limit, half of them end.
  struct Gate {
    std::mutex mutex;
    int places = 0;  // guarded by mutex
  };
  const auto gate = std::make_shared<Gate>();
  const std::function<void()> gated = [gate, body] {
    std::unique_lock lock(gate->mutex);
    const bool has_place = gate->places-- > 0;
    lock.unlock();
    if (has_place) body();
  };
  const std::lock_guard lock(gate->mutex);
  int started = 0;
  while (started < wanted && try_start(name, gated)) ++started;
  gate->places = started < wanted && threads_are_scarce() ? started / 2 : started;
  return gate->places;
}

int ThreadGroup::start_up_to(int wanted, const char* name,
                             const std::function<void()>& body) const {
  start(name, body);
  return 1 + try_start_up_to(wanted - 1, name, body);
}

// Leaves `body` as it is after a failure.
int ThreadGroup::launch(const char* name, std::function<void()>& body) const {
  const std::optional<uint64_t> left = memory_left();
  if (left && *left < 2 * kStackSize) return ENOMEM;
  auto* start = new Start{name, std::move(body), count_};
  count_->add(count_->running, 1);
  count_->add(count_->unprepared, 1);
  count_threads(1);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackSize);
  const BlockedSignals blocked;
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, &Start::run, start);
  pthread_attr_destroy(&attributes);

  if (error != 0) {
    body = std::move(start->body);
    delete start;
    count_threads(-1);
    count_->add(count_->unprepared, -1);
    count_->add(count_->running, -1);
  } else if (left) {
    // What is left for the next thread is known only once this one has taken its memory.
    std::unique_lock lock(count_->mutex);
    count_->none_left.wait_for(lock, std::chrono::seconds(1),
                               [&] { return count_->unprepared == 0; });
  }
  return error;
}

bool ThreadGroup::wait(std::chrono::nanoseconds limit) const {
  std::unique_lock lock(count_->mutex);
  return count_->none_left.wait_for(lock, limit, [&] { return count_->running == 0; });
}

}  // namespace stoker

#include "stoker/base/thread.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>

#include "stoker/base/error.h"

namespace stoker {
namespace {

// macOS would give half a megabyte.
constexpr size_t kStackSize = size_t{4} << 20;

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

}  // namespace

struct ThreadGroup::Count {
  void add(int change) {
    const std::lock_guard lock(mutex);
    running += change;
    if (running == 0) none_left.notify_all();
  }

  std::mutex mutex;
  std::condition_variable none_left;
  int running = 0;  // guarded by mutex
};

struct ThreadGroup::Start {
  static void* run(void* argument) {
    const std::unique_ptr<Start> start(static_cast<Start*>(argument));
    name_this_thread(start->name);
    start->body();
    start->body = nullptr;
    start->count->add(-1);
    return nullptr;
  }

  const char* name;
  std::function<void()> body;
  std::shared_ptr<Count> count;
};

ThreadGroup::ThreadGroup() : count_(std::make_shared<Count>()) {}

void ThreadGroup::start(const char* name, std::function<void()> body) const {
  auto* start = new Start{name, std::move(body), count_};
  count_->add(1);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackSize);
  const BlockedSignals blocked;
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, &Start::run, start);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;

  delete start;
  count_->add(-1);
  throw IoError(error, "Cannot start a thread: " + std::generic_category().message(error) +
                           ". Ask for fewer threads, or raise the limit (ulimit -u).");
}

bool ThreadGroup::wait(std::chrono::nanoseconds limit) const {
  std::unique_lock lock(count_->mutex);
  return count_->none_left.wait_for(lock, limit, [&] { return count_->running == 0; });
}

}  // namespace stoker

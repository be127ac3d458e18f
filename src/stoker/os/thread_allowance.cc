#include "stoker/os/thread_allowance.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "stoker/base/clock.h"
#include "stoker/base/memory_limit.h"

namespace stoker {
namespace {

// A stack, the arena that glibc's malloc reserves for a thread, and a decoder's buffers.
constexpr uint64_t kAddressesOfThread = uint64_t{72} << 20;
// The shortage may be another job's doing, and pass.
constexpr std::chrono::minutes kScarcityTime{1};

constinit std::atomic<int> own_threads = 0;
constinit std::atomic<int> most_own_threads = 0;
constinit std::atomic<Clock::time_point> scarce_until{};

[[maybe_unused]] const int kNoThreadsInChild = pthread_atfork(nullptr, nullptr, [] {
  own_threads = 0;
  scarce_until = Clock::time_point();
});

bool is_over_allowance(int threads) {
  const Clock::time_point until = scarce_until;
  return until != Clock::time_point() && threads > most_own_threads && Clock::now() < until;
}

}  // namespace

void count_threads(int change) { own_threads += change; }

void note_refused_thread() {
  most_own_threads = own_threads / 2;
  scarce_until = Clock::now() + kScarcityTime;
}

bool may_add_thread() {
  const int threads = own_threads + 1;
  if (is_over_allowance(threads)) return false;
  const std::optional<uint64_t> left = memory_left();
  return !left || *left / kAddressesOfThread > static_cast<uint64_t>(threads);
}

bool threads_are_scarce() { return is_over_allowance(own_threads); }

}  // namespace stoker

#include "stoker/os/fork_delay.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "stoker/base/clock.h"

namespace stoker {
namespace {

constexpr std::chrono::microseconds kPauseAtGate{200};

constinit std::atomic<int> delaying_threads = 0;
constinit std::atomic<int> gate_closers = 0;  // threads that fork or exit
constinit thread_local int delays_of_thread = 0;

// The limit is for a thread that is stuck, as on a file of certificates on a dead mount.
void close_gate(std::chrono::seconds limit) {
  ++gate_closers;
  const Clock::time_point end = Clock::now() + limit;
  while (delaying_threads > 0 && Clock::now() < end) std::this_thread::sleep_for(kPauseAtGate);
}

[[maybe_unused]] const int kForkClosesGate =
    pthread_atfork([] { close_gate(std::chrono::seconds(10)); }, [] { --gate_closers; },
                   [] {
                     delaying_threads = 0;
                     gate_closers = 0;
                   });

}  // namespace

ForkDelay::ForkDelay() {
  if (delays_of_thread++ > 0) return;
  for (++delaying_threads; gate_closers > 0; ++delaying_threads) {
    --delaying_threads;
    while (gate_closers > 0) std::this_thread::sleep_for(10 * kPauseAtGate);
  }
}

ForkDelay::~ForkDelay() {
  if (--delays_of_thread == 0) --delaying_threads;
}

void stop_delayers_at_exit() {
  std::atexit([] { close_gate(std::chrono::seconds(1)); });
}

}  // namespace stoker

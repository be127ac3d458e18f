#include "stoker/storage/pending_requests.h"

#include <fmt/format.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <thread>

#include "stoker/text/text.h"

namespace stoker {
namespace {

// A slot holds one of these, or else the clock's ticks when its request began.
constexpr Clock::rep kFree = 0;
constexpr Clock::rep kHeld = -1;  // by a thread that writes or copies the path

struct alignas(64) Slot {
  std::atomic<Clock::rep> since = kFree;
  const std::string* path = nullptr;
};

// A request that finds them all taken goes unrecorded: there are older ones to tell of.
constexpr size_t kSlots = 512;
constinit std::array<Slot, kSlots> slots;
constinit std::atomic<Clock::rep> last_warning = kFree;

// The threads that made the requests do not exist in a forked child.
[[maybe_unused]] const int kForgetsInChild = pthread_atfork(nullptr, nullptr, [] {
  for (Slot& slot : slots) {
    if (slot.since != kFree) slot.since = kFree;
  }
});

Clock::rep ticks_now() { return Clock::now().time_since_epoch().count(); }

std::optional<Stall> longest_stall_after(Clock::rep moment, Clock::duration least) {
  Slot* oldest = nullptr;
  const Clock::rep now = ticks_now();
  Clock::rep since = now - least.count() + 1;
  for (Slot& slot : slots) {
    if (const Clock::rep began = slot.since; began > moment && began < since) {
      oldest = &slot;
      since = began;
    }
  }
  if (oldest == nullptr || !oldest->since.compare_exchange_strong(since, kHeld)) return {};
  struct Release {
    ~Release() { slot.since = since; }
    Slot& slot;
    Clock::rep since;
  } const release{*oldest, since};
  return Stall{*oldest->path, Clock::duration(now - since)};
}

}  // namespace

PendingRequest::PendingRequest(const std::string& path) : slot_(kSlots) {
  // A thread keeps to one slot, which so stays in its cache.
  static constinit std::atomic<size_t> threads = 0;
  thread_local const size_t home = threads++;
  for (size_t tries = 0; tries < kSlots && slot_ == kSlots; ++tries) {
    Clock::rep free = kFree;
    const size_t number = (home + tries) % kSlots;
    if (slots[number].since.compare_exchange_strong(free, kHeld)) slot_ = number;
  }
  if (slot_ == kSlots) return;
  slots[slot_].path = &path;
  slots[slot_].since.store(ticks_now(), std::memory_order_release);
}

PendingRequest::~PendingRequest() {
  if (slot_ == kSlots) return;
  for (std::atomic<Clock::rep>& state = slots[slot_].since;; std::this_thread::yield()) {
    Clock::rep since = state;
    if (since != kHeld && state.compare_exchange_strong(since, kFree)) return;
  }
}

std::string Stall::describe() const {
  return fmt::format("The storage has not answered for {:.1f} seconds about {}.", seconds_of(time),
                     printable(path));
}

std::optional<Stall> longest_stall() { return longest_stall_after(kFree, {}); }

std::optional<std::string> new_stall_warning(Clock::duration least) {
  Clock::rep warned = last_warning;
  const std::optional<Stall> stall = longest_stall_after(warned, least);
  if (!stall || !last_warning.compare_exchange_strong(warned, ticks_now())) return std::nullopt;
  return stall->describe() +
         " Stoker goes on waiting. Check the file server and the network, or press Ctrl-C.";
}

}  // namespace stoker

// Weights take longer to make than to use, and crops come in a few hundred sizes. Entries are only
// ever added, so that reading needs no lock and a fork finds none held.
#include <algorithm>
#include <atomic>
#include <new>

#include "stoker/base/bytes.h"
#include "stoker/image/ops/resample.h"
#include "stoker/image/ops/weights.h"
#include "stoker/math/random.h"
#include "stoker/os/pages.h"

namespace stoker {
namespace {

struct Request {
  Filter filter;
  bool split;
  int from;
  int to;

  bool operator==(const Request&) const = default;
};

struct Entry {
  Request request;
  Weights weights;
};

constexpr size_t kMostBytes = size_t{48} << 20;
constexpr size_t kProbes = 8;

constinit std::array<std::atomic<const Entry*>, 16384> entries{};
// Entries lie in pages of their own. Scattered over the heap, they would keep the freed memory of
// tensors from joining up, and the heap would grow by many times their size.
constinit std::array<std::atomic<uint8_t*>, kMostBytes / kHugePageSize> blocks{};
constinit std::atomic<size_t> bytes_held{0};

// Null if there is no room.
uint8_t* take_memory(size_t size) try {
  if (size > kHugePageSize / 4 || bytes_held >= kMostBytes) return nullptr;
  const size_t start = bytes_held.fetch_add(size);
  if (start >= kMostBytes || start % kHugePageSize + size > kHugePageSize) return nullptr;
  std::atomic<uint8_t*>& slot = blocks[start / kHugePageSize];
  uint8_t* block = slot;
  if (block == nullptr) {
    auto* fresh = static_cast<uint8_t*>(allocate_pages(kHugePageSize));
    if (slot.compare_exchange_strong(block, fresh)) return fresh + start % kHugePageSize;
    free_pages(fresh, kHugePageSize);
  }
  return block + start % kHugePageSize;
} catch (const std::bad_alloc&) {
  return nullptr;
}

// A copy that lives for ever, or null.
const Entry* kept(const Request& request, Weights weights) {
  const auto padded = [](size_t size) { return round_up(size, alignof(std::max_align_t)); };
  uint8_t* const memory =
      take_memory(padded(sizeof(Entry)) + padded(weights.spans.size_bytes()) +
                  padded(weights.terms.size_bytes()) + padded(weights.starts.size_bytes()));
  if (memory == nullptr) return nullptr;
  uint8_t* next = memory + padded(sizeof(Entry));
  const auto move_in = [&]<class T>(std::span<const T>& table) {
    T* const copy = reinterpret_cast<T*>(next);
    std::uninitialized_copy(table.begin(), table.end(), copy);
    table = {copy, table.size()};
    next += padded(table.size_bytes());
  };
  move_in(weights.spans);
  move_in(weights.terms);
  move_in(weights.starts);
  return new (memory) Entry{request, weights};
}

// Points without owning, and so without a count that threads would contend for.
std::shared_ptr<const Weights> lend(const Entry& entry) {
  return {std::shared_ptr<void>(), &entry.weights};
}

}  // namespace

std::shared_ptr<const Weights> weights_for(Filter filter, int from, int to) {
  const Request request = {from == to ? Filter::kNearest : filter, resample_takes_digits(), from,
                           to};
  const size_t hash = Key(from).child(to).child(static_cast<uint64_t>(request.filter)).bits();
  std::atomic<const Entry*>* vacant = nullptr;
  for (size_t probe = 0; probe < kProbes && vacant == nullptr; ++probe) {
    std::atomic<const Entry*>& slot = entries[(hash + probe) % entries.size()];
    const Entry* entry = slot.load(std::memory_order_acquire);
    if (entry == nullptr) {
      vacant = &slot;
    } else if (entry->request == request) {
      return lend(*entry);
    }
  }

  const auto made = std::make_shared<std::pair<WeightTables, Weights>>(
      arrange(taps_for(filter, from, to), request.split), Weights());
  made->second = made->first.view();
  const Entry* entry = vacant == nullptr ? nullptr : kept(request, made->second);
  if (entry == nullptr) return {made, &made->second};
  const Entry* none = nullptr;
  vacant->compare_exchange_strong(none, entry);
  return lend(*entry);
}

}  // namespace stoker

// Weights take longer to make than to use, and crops come in a few hundred sizes. Entries are only
// ever added, so that reading needs no lock and a fork finds none held.
#include <atomic>

#include "stoker/image/ops/resample.h"
#include "stoker/image/ops/weights.h"
#include "stoker/math/random.h"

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
constinit std::atomic<size_t> bytes_held{0};

size_t bytes_of(const Weights& weights) {
  return sizeof(Entry) + weights.spans.size() * sizeof(Span) +
         (weights.terms.size() + weights.starts.size()) * sizeof(int32_t);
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

  auto made =
      std::make_unique<Entry>(Entry{request, arrange(taps_for(filter, from, to), request.split)});
  const size_t bytes = bytes_of(made->weights);
  const Entry* none = nullptr;
  if (vacant != nullptr && bytes_held + bytes <= kMostBytes &&
      vacant->compare_exchange_strong(none, made.get())) {
    bytes_held += bytes;
    return lend(*made.release());
  }
  return std::make_shared<const Weights>(std::move(made->weights));
}

}  // namespace stoker

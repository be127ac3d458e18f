#include "stoker/loader/read/read_ahead_carryover.h"

#include <unistd.h>

#include <utility>

#include "stoker/dataset/store/store_view.h"
#include "stoker/loader/read/read_ahead.h"

namespace stoker {

struct ReadAheadCarryover::Kept {
  explicit Kept(std::shared_ptr<ReadAhead> parked) : reads(std::move(parked)) {}
  Kept(const Kept&) = delete;
  ~Kept() {
    if (reads) reads->cancel();
  }

  std::shared_ptr<ReadAhead> reads;
  pid_t process = getpid();
};

ReadAheadCarryover::~ReadAheadCarryover() { exchange(nullptr); }

std::unique_ptr<ReadAheadCarryover::Kept> ReadAheadCarryover::exchange(std::unique_ptr<Kept> kept) {
  Kept* old = kept_.exchange(kept.release());
  // The parent's is leaked: a thread may have been in the middle of changing any of it.
  return std::unique_ptr<Kept>(old != nullptr && old->process == getpid() ? old : nullptr);
}

void ReadAheadCarryover::keep(std::shared_ptr<ReadAhead> reads) {
  reads->park();
  exchange(std::make_unique<Kept>(std::move(reads)));
}

std::shared_ptr<ReadAhead> ReadAheadCarryover::take(const std::shared_ptr<const SampleStore>& store,
                                                    size_t budget,
                                                    const std::shared_ptr<WorkMeter>& work) {
  const std::unique_ptr<Kept> kept = exchange(nullptr);
  if (kept && (!work || work == kept->reads->work()) &&
      StoreView::are_same(kept->reads->store(), *store)) {
    kept->reads->resume();
    return std::move(kept->reads);
  }
  return std::make_shared<ReadAhead>(store, budget, work);
}

}  // namespace stoker

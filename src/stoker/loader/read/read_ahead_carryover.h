#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace stoker {

class ReadAhead;
class SampleStore;
class WorkMeter;

// Keeps a read-ahead from one pass for the next: what it has learnt of the storage, and the first
// samples of the next epoch. Any thread may call it, also in a forked child, where it is empty.
class ReadAheadCarryover {
 public:
  ReadAheadCarryover() = default;
  ReadAheadCarryover(const ReadAheadCarryover&) = delete;
  ~ReadAheadCarryover();

  // Parks `reads` and keeps it, in place of any earlier read-ahead.
  void keep(std::shared_ptr<ReadAhead> reads);
  // Returns the kept read-ahead if it reads the same samples for the same meter, or else a new one.
  std::shared_ptr<ReadAhead> take(const std::shared_ptr<const SampleStore>& store, size_t budget,
                                  const std::shared_ptr<WorkMeter>& work);

 private:
  struct Kept;

  std::unique_ptr<Kept> exchange(std::unique_ptr<Kept> kept);

  std::atomic<Kept*> kept_ = nullptr;  // owned. No lock, which a forked child could inherit held
};

}  // namespace stoker

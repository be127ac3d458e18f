#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "stoker/loader/order/batch_request.h"
#include "stoker/loader/order/order.h"

namespace stoker {

struct Shard {
  int rank = 0;
  int world_size = 1;
};

// What becomes of a last global batch that does not divide among the ranks.
enum class Remainder : uint8_t {
  kPad,     // with the epoch's first samples
  kFill,    // likewise, until every rank has a whole batch
  kTrim,    // its last samples are left out
  kUneven,  // the last ranks get fewer rows, or no batch
};

struct ScheduleOptions {
  // For each rank, as in torch.
  int batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  // A world of one rank is sharded too, so that a script behaves alike at every size.
  std::optional<Shard> shard = std::nullopt;
  Remainder remainder = Remainder::kPad;
  // If set, an epoch is its draws, and not each sample once.
  std::shared_ptr<const WeightedDraws> weighted = nullptr;
  // Unless it is 0, `shuffle` keeps so many neighbours together, for one request to read.
  uint64_t block_size = 0;
  // The ranks take every n-th sample, as from torch's DistributedSampler, and not slices.
  bool interleaved = false;
  // drop_last keeps a global batch that padding makes whole, as it does with that sampler.
  bool pads_first = false;
};

// Cuts an epoch into global batches, and takes this rank's slice of each. An offset counts the
// samples that all ranks have had together; any offset up to size() can start a batch.
class Schedule {
 public:
  // Throws UsageError.
  Schedule(uint64_t dataset_size, const ScheduleOptions& options);

  // The positions of an epoch.
  uint64_t size() const { return size_; }
  const ScheduleOptions& options() const { return options_; }

  uint64_t global_batch_size() const;
  // `slots` is the global batch size that blocks are laid out for.
  EpochOrder order(Seed seed, uint64_t epoch, uint64_t slots) const;

  uint64_t batches_from(uint64_t offset) const;

  // For these three, batches_from(offset) is not 0. The epoch's last batch ends at size().
  uint64_t batch_end(uint64_t offset) const;
  BatchRequest request(const EpochOrder& order, uint64_t offset) const;
  // The same with its runs, for a pass that began at the offset `start`.
  BatchRequest request(const EpochOrder& order, uint64_t offset, uint64_t start) const;

  // This rank's part of a global batch of `count` samples. Rows from `count` on are padding.
  // Where the ranks are interleaved, its rows lie world_size apart.
  struct Slice {
    uint64_t first;
    uint64_t rows;
  };
  Slice slice_of(uint64_t count) const;

 private:
  Shard shard() const { return options_.shard.value_or(Shard{}); }
  // Whether this rank gets the position in a pass from `start`.
  bool takes(uint64_t position, uint64_t start) const;
  // What this rank takes of the position's run, if it takes none of it earlier.
  std::vector<uint64_t> run_from(const BlockOrder& blocks, uint64_t position, uint64_t start) const;

  uint64_t size_;
  ScheduleOptions options_;
};

}  // namespace stoker

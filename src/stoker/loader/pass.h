#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "stoker/loader/order/walk.h"
#include "stoker/loader/pipeline/pipeline.h"

namespace stoker {

// This rank's batches, from where a position stands to the end of that epoch. One thread at a time
// may call it. In a forked child it goes on with threads of its own.
//
//   auto position = std::make_shared<Position>();
//   for (int epoch = 0; epoch < 90; ++epoch) {
//     Pass pass(dataset, {.batch_size = 256, .shuffle = true}, Seed{42}, position, {});
//     while (std::optional<Batch> batch = pass.next()) train(*batch);
//   }
class Pass {
 public:
  // Throws UsageError, and then leaves the position as it was.
  Pass(Dataset dataset, const ScheduleOptions& schedule, Seed seed,
       std::shared_ptr<Position> position, PipelineOptions options);

  // True if next() would not block, now or within `limit`. Does not touch the position.
  bool wait(std::chrono::nanoseconds limit);

  // Returns the next batch, or nothing at the epoch's end. If a batch throws, the next call goes on
  // after it, but the position stays before it until a later batch is delivered.
  std::optional<Batch> next();

 private:
  void restart_if_inherited();
  void submit_ahead();

  const Dataset dataset_;
  const PipelineOptions options_;
  std::unique_ptr<Pipeline> pipeline_;
  Walk walk_;
};

}  // namespace stoker

#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "stoker/loader/pipeline.h"
#include "stoker/loader/position.h"
#include "stoker/loader/schedule.h"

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

  const Dataset& dataset() const { return dataset_; }
  const Position::Ticket& ticket() const { return ticket_; }

  // True if next() would not block, now or within `limit`. Does not touch the position.
  bool wait(std::chrono::nanoseconds limit);

  // Nothing at the end. A batch that throws is passed over, and the position stays before it until
  // a later one is delivered.
  std::optional<Batch> next();

 private:
  bool exhausted() const { return schedule_.batches_from(taken_) == 0; }
  void restart_if_inherited();
  void submit_ahead();

  const Dataset dataset_;
  const Schedule schedule_;
  const PipelineOptions options_;
  const std::shared_ptr<Position> position_;
  std::unique_ptr<Pipeline> pipeline_;
  const Position::Ticket ticket_;
  const EpochOrder order_;
  // Offsets in the epoch.
  uint64_t taken_;
  uint64_t submitted_;
  bool ended_ = false;
};

}  // namespace stoker

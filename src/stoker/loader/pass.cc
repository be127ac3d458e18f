#include "stoker/loader/pass.h"

namespace stoker {

Pass::Pass(Dataset dataset, const ScheduleOptions& schedule, Seed seed,
           std::shared_ptr<Position> position, PipelineOptions options)
    : dataset_(std::move(dataset)),
      schedule_(dataset_.size(), schedule),
      options_(std::move(options)),
      position_(std::move(position)),
      pipeline_(std::make_unique<Pipeline>(dataset_, options_)),
      ticket_(position_->begin(schedule_)),
      order_(dataset_.size(), schedule.shuffle, seed, ticket_.start.epoch),
      taken_(ticket_.start.offset),
      submitted_(taken_) {
  submit_ahead();
}

void Pass::restart_if_inherited() {
  if (!pipeline_->is_inherited()) return;
  pipeline_ = std::make_unique<Pipeline>(dataset_, options_);
  submitted_ = taken_;
  submit_ahead();
}

void Pass::submit_ahead() {
  while (schedule_.batches_from(submitted_) > 0 && pipeline_->wants_more()) {
    pipeline_->submit(schedule_.request(order_, submitted_));
    submitted_ = schedule_.batch_end(submitted_);
  }
  if (exhausted()) pipeline_->cancel();
}

bool Pass::wait(std::chrono::nanoseconds limit) {
  if (exhausted()) return true;
  restart_if_inherited();
  return pipeline_->wait(limit);
}

std::optional<Batch> Pass::next() {
  if (exhausted()) {
    if (!std::exchange(ended_, true)) position_->end(ticket_);
    return std::nullopt;
  }
  restart_if_inherited();
  taken_ = schedule_.batch_end(taken_);
  std::optional<Batch> batch;
  try {
    batch = pipeline_->take();
  } catch (...) {
    submit_ahead();
    throw;
  }
  submit_ahead();
  position_->advance(ticket_, taken_);
  if (exhausted()) position_->complete(ticket_);
  return batch;
}

}  // namespace stoker

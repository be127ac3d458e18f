#include "stoker/loader/pass.h"

namespace stoker {

Pass::Pass(Dataset dataset, const ScheduleOptions& schedule, Seed seed,
           std::shared_ptr<Position> position, PipelineOptions options)
    : dataset_(std::move(dataset)),
      options_(std::move(options)),
      pipeline_(std::make_unique<Pipeline>(dataset_, options_)),
      walk_(Schedule(dataset_.size(), schedule), seed, std::move(position)) {
  submit_ahead();
}

void Pass::restart_if_inherited() {
  if (!pipeline_->is_inherited()) return;
  pipeline_ = std::make_unique<Pipeline>(dataset_, options_);
  walk_.rewind();
  submit_ahead();
}

void Pass::submit_ahead() {
  while (pipeline_->wants_more()) {
    std::optional<BatchRequest> request = walk_.request();
    if (!request) break;
    pipeline_->submit(std::move(*request));
  }
  while (pipeline_->wants_guess()) {
    const std::optional<BatchRequest> guess = walk_.guess();
    if (!guess) break;
    pipeline_->expect(*guess);
  }
  if (walk_.exhausted()) pipeline_->cancel();
}

bool Pass::wait(std::chrono::nanoseconds limit) {
  if (walk_.exhausted()) return true;
  restart_if_inherited();
  return pipeline_->wait(limit);
}

std::optional<Batch> Pass::next() {
  if (walk_.exhausted()) {
    walk_.end();
    return std::nullopt;
  }
  restart_if_inherited();
  std::optional<Batch> batch;
  try {
    batch = pipeline_->take();
  } catch (...) {
    walk_.skip();
    submit_ahead();
    throw;
  }
  walk_.deliver();
  submit_ahead();
  return batch;
}

}  // namespace stoker

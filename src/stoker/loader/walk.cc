#include "stoker/loader/walk.h"

#include <utility>

namespace stoker {

Walk::Walk(Schedule schedule, Seed seed, std::shared_ptr<Position> position)
    : schedule_(std::move(schedule)),
      position_(std::move(position)),
      ticket_(position_->begin(schedule_)),
      order_(schedule_.size(), schedule_.options().shuffle, seed, ticket_.start.epoch,
             schedule_.options().weighted),
      taken_(ticket_.start.offset),
      requested_(taken_) {}

std::optional<BatchRequest> Walk::request() {
  if (schedule_.batches_from(requested_) == 0) return std::nullopt;
  return schedule_.request(order_, std::exchange(requested_, schedule_.batch_end(requested_)));
}

void Walk::deliver() {
  skip();
  position_->advance(ticket_, taken_);
  if (exhausted()) position_->complete(ticket_);
}

void Walk::stop() {
  stopped_ = true;
  position_->complete(ticket_);
}

void Walk::end() {
  if (!std::exchange(ended_, true)) position_->end(ticket_);
}

}  // namespace stoker

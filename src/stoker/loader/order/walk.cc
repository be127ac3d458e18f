#include "stoker/loader/order/walk.h"

#include <utility>

namespace stoker {

Walk::Walk(Schedule schedule, Seed seed, std::shared_ptr<Position> position)
    : schedule_(std::move(schedule)),
      seed_(seed),
      position_(std::move(position)),
      ticket_(position_->begin(schedule_)),
      order_(schedule_.order(seed, ticket_.start.epoch, ticket_.slots)),
      taken_(ticket_.start.offset),
      first_requested_(taken_),
      requested_(taken_) {}

std::optional<BatchRequest> Walk::request() {
  if (schedule_.batches_from(requested_) == 0) return std::nullopt;
  const uint64_t offset = std::exchange(requested_, schedule_.batch_end(requested_));
  return schedule_.request(order_, offset, first_requested_);
}

void Walk::rewind() {
  first_requested_ = requested_ = taken_;
  guessed_ = 0;
}

std::optional<BatchRequest> Walk::guess() {
  if (schedule_.batches_from(requested_) > 0 || schedule_.batches_from(guessed_) == 0) {
    return std::nullopt;
  }
  if (!next_order_) {
    next_order_ = schedule_.order(seed_, ticket_.start.epoch + 1, schedule_.global_batch_size());
  }
  return schedule_.request(*next_order_, std::exchange(guessed_, schedule_.batch_end(guessed_)), 0);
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

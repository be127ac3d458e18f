#pragma once

#include <memory>
#include <optional>

#include "stoker/loader/order/position.h"
#include "stoker/loader/order/schedule.h"

namespace stoker {

// The requests of one pass, from where a position stands to the end of that epoch. It moves the
// position as their batches reach the user, whoever makes them. One thread at a time may call it.
class Walk {
 public:
  Walk(Schedule schedule, Seed seed, std::shared_ptr<Position> position);

  const Position::Ticket& ticket() const { return ticket_; }
  const Seed& seed() const { return seed_; }
  const EpochOrder& order() const { return order_; }

  // Requests run ahead of the calls below. Nothing once all have been made.
  std::optional<BatchRequest> request();
  // Makes request() start again at the oldest batch that is not delivered or skipped.
  void rewind();
  // Once all have been made: those of the next epoch, should its pass have the same settings.
  std::optional<BatchRequest> guess();

  // Whether every batch is delivered or skipped.
  bool exhausted() const { return stopped_ || schedule_.batches_from(taken_) == 0; }
  // The oldest batch has reached the user.
  void deliver();
  // It has failed. The position stays before it until a later one is delivered.
  void skip() { taken_ = schedule_.batch_end(taken_); }
  // For an epoch whose length the schedule did not know: no batch is left.
  void stop();
  // The user has been told that no batch is left.
  void end();

 private:
  const Schedule schedule_;
  const Seed seed_;
  const std::shared_ptr<Position> position_;
  const Position::Ticket ticket_;
  const EpochOrder order_;
  // Offsets in the epoch.
  uint64_t taken_;
  uint64_t first_requested_;
  uint64_t requested_;
  std::optional<EpochOrder> next_order_;
  uint64_t guessed_ = 0;  // in the next epoch
  bool stopped_ = false;
  bool ended_ = false;
};

}  // namespace stoker

#include "stoker/loader/order/position.h"

namespace stoker {

void Position::set_epoch(uint64_t epoch) {
  const bool resumes = memory_.restored && memory_.restored->epoch == epoch;
  memory_.next = resumes ? *memory_.restored : Cursor{epoch, 0};
  memory_.current = memory_.next;
  memory_.chosen = true;
  first_since_choice_ = passes_;
  incomplete_in_a_row_ = 0;
}

void Position::restore(Cursor cursor, uint64_t slots) {
  memory_ = {
      .current = cursor, .next = cursor, .restored = cursor, .chosen = false, .slots = slots};
  first_since_restore_ = first_since_choice_ = passes_;
  incomplete_in_a_row_ = 0;
}

Position::Ticket Position::begin(const Schedule& schedule) {
  Ticket ticket{.number = passes_++, .start = memory_.next, .chosen = memory_.chosen};
  const bool used_up = ticket.start.offset > 0 && schedule.batches_from(ticket.start.offset) == 0;
  if (used_up && !memory_.chosen) ticket.start = {ticket.start.epoch + 1, 0};
  memory_.current = ticket.start;
  const bool keeps_slots = ticket.start.offset > 0 && memory_.slots > 0;
  ticket.slots = keeps_slots ? memory_.slots : schedule.global_batch_size();

  if (schedule.options().shard) {
    // This rank may only be peeking, so the pass counts when it is complete.
    ticket.repeats = incomplete_in_a_row_++ >= 2;
    if (memory_.restored != memory_.next) memory_.restored.reset();
  } else {
    complete(ticket);
  }
  return ticket;
}

void Position::advance(const Ticket& ticket, uint64_t offset) {
  if (ticket.number < first_since_restore_) return;
  memory_.current = {ticket.start.epoch, offset};
  memory_.slots = ticket.slots;
}

void Position::complete(const Ticket& ticket) {
  if (ticket.number < first_since_choice_ || ticket.start.epoch < memory_.next.epoch) return;
  memory_.next = {ticket.start.epoch + 1, 0};
  memory_.restored.reset();
  memory_.chosen = false;
  incomplete_in_a_row_ = 0;
}

void Position::end(const Ticket& ticket) {
  complete(ticket);
  if (ticket.number >= first_since_restore_) memory_.current = memory_.next;
}

}  // namespace stoker

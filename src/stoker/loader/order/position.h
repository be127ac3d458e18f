#pragma once

#include <cstdint>
#include <optional>

#include "stoker/loader/order/schedule.h"

namespace stoker {

struct Cursor {
  uint64_t epoch = 0;
  // The samples of that epoch that all ranks together have delivered.
  uint64_t offset = 0;

  bool operator==(const Cursor&) const = default;
};

// Where a loader stands, and where its next pass starts (docs/reference/loader.md has the rules).
// Several passes may be live. One thread at a time may call it.
class Position {
 public:
  // All that a copy in another process needs.
  struct Memory {
    Cursor current;
    Cursor next;
    // Kept until a pass has used it up.
    std::optional<Cursor> restored;
    // set_epoch chose `next`, so the pass stays in that epoch even if nothing is left of it.
    bool chosen = false;
    // The global batch size with which the epoch of `current` began; 0 if unknown. An order of
    // blocks depends on it, so a resumed epoch keeps it.
    uint64_t slots = 0;
  };

  // A pass's claim on the position.
  struct Ticket {
    uint64_t number = 0;
    Cursor start;
    // The two sharded passes before this one were abandoned, so it starts where they did.
    bool repeats = false;
    // set_epoch chose its epoch.
    bool chosen = false;
    uint64_t slots = 0;
  };

  Position() = default;
  explicit Position(const Memory& memory) : memory_(memory) {}

  const Memory& memory() const { return memory_; }
  // What a checkpoint should hold.
  Cursor current() const { return memory_.current; }

  void set_epoch(uint64_t epoch);
  // Passes that are live go on, but no longer move the position.
  void restore(Cursor cursor, uint64_t slots = 0);

  Ticket begin(const Schedule& schedule);
  // The pass has handed out everything before `offset`.
  void advance(const Ticket& ticket, uint64_t offset);
  // The pass has no batch left. Trainers that know the length never ask for more.
  void complete(const Ticket& ticket);
  // The pass has told its user so.
  void end(const Ticket& ticket);

 private:
  Memory memory_;
  uint64_t passes_ = 0;
  // The first passes to begin after the last restore, and after that or the last set_epoch.
  uint64_t first_since_restore_ = 0;
  uint64_t first_since_choice_ = 0;
  int incomplete_in_a_row_ = 0;
};

}  // namespace stoker

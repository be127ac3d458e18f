// Where in a step a global generator was drawn from, and where two runs first drew otherwise.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stoker/ledger/record.h"

namespace stoker::ledger {

enum class Phase : uint8_t {
  kStart,       // before the first batch, where seeding looks like drawing
  kLoading,     // while a loader begins a pass or fetches a batch
  kForward,     // from then until backward
  kBackward,    // which includes what activation checkpointing computes again
  kLoop,        // from then until the next batch
  kEvaluation,  // during a pass whose batches are not trained on
};

// "start", "loading", "forward", "backward", "loop" or "evaluation".
std::string_view phase_name(Phase phase);

// Collects a step's section of Kind::kDraws.
class DrawLog {
 public:
  // Each generator's later changes within a step all go into its last entry.
  static constexpr size_t kMostEntries = 128;

  // Notes each generator whose state has changed since the previous call, at the end of `phase`.
  void mark(Phase phase, std::span<const std::string> generators, std::span<const uint64_t> states);
  // Moves the entries out, and begins the next step.
  void take(std::vector<std::string>& names, std::vector<uint64_t>& states);

 private:
  struct Generator {
    uint64_t state = 0;
    size_t entries = 0;
    size_t latest = 0;  // the place of its last entry
  };

  std::map<std::string, Generator> generators_;
  std::vector<std::string> names_;
  std::vector<uint64_t> states_;
};

// One change of a generator's state.
struct Draw {
  std::string place;   // a phase's name, or a line of the script
  uint64_t state = 0;  // afterwards
};

struct Surplus {
  char run = 0;      // 'A' or 'B' has a draw that the other lacks; 0 if both have it, of other size
  size_t index = 0;  // among the draws of that run, or of A
};

// The first draw that sets two runs apart, where both start from one state. It is a pure function.
std::optional<Surplus> find_surplus(std::span<const Draw> a, std::span<const Draw> b);

struct ExtraDraws {
  std::string generator;
  Phase phase = Phase::kLoop;
  char run = 0;  // as in Surplus
  uint64_t step = 0;
};

// Compares two steps that a generator entered in one state. Nothing if they drew alike, if they
// differ from the start, or if a ledger does not record draws. The result's `step` is left at 0.
std::optional<ExtraDraws> find_extra_draws(const Step& a, const Step& b,
                                           const std::string& generator);

// Whether the step drew from any global generator in that phase.
bool draws_in(const Step& step, Phase phase);

}  // namespace stoker::ledger

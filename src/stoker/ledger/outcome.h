// What one pair of ledgers has shown, before the ranks are weighed against each other.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "stoker/ledger/pair.h"
#include "stoker/ledger/report.h"

namespace stoker::ledger {

// How far one pair of ledgers got.
struct Outcome {
  Report::Place place;
  uint64_t equal_steps = 0;
  std::optional<Evidence> evidence;
  std::optional<Cause> shortfall;  // why they are not identical, though nothing differs
  std::optional<uint64_t> last_full_step;
  std::optional<uint64_t> resumed_at;
  std::string weights_sha256;
  ModuleHashes untrained_sha256;  // of those that both runs have
  std::vector<std::string> not_compared;
  std::vector<FactPair> setup;
  std::vector<std::string> notes;

  // A sort key that puts the outcome to report first. Differences come before shortfalls, and both
  // in the order of time. Next comes a rank whose final weights were not compared, for which no
  // other rank's hash may vouch.
  auto urgency() const {
    return std::tuple(!evidence, !shortfall, evidence || shortfall ? place.step : 0,
                      evidence ? evidence->difference.stage : Stage::kInitial,
                      !weights_sha256.empty());
  }
};

Cause no_steps(std::string text);
// For a ledger that ends in Ending::kFailed. `where` names its run or its file.
Cause recording_stopped(std::string_view where, uint64_t steps, const End& end);

// Call this for a pair that has run out of steps with no difference. It sets the outcome's
// shortfall, or what the final weights show and what was not compared. `must_end_together` is false
// for the earlier parts of a restarted run.
void judge_ends(const Pair& pair, bool must_end_together, Outcome& outcome);

}  // namespace stoker::ledger

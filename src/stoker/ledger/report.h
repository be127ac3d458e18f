// The outcome of a comparison, and its forms for people and for programs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/cause.h"

namespace stoker::ledger {

struct Report {
  struct Place {
    uint64_t step = 0;  // as the full run counts, where the other is resumed
    uint64_t step_a = 0;
    uint64_t step_b = 0;
    uint32_t rank = 0;
  };

  bool identical = false;
  uint64_t equal_steps = 0;  // on every rank
  uint32_t ranks = 0;
  // If the runs have other numbers of ranks: those that each had in turn. `ranks` is then A's last.
  std::vector<uint32_t> ranks_a{};
  std::vector<uint32_t> ranks_b{};
  std::optional<uint64_t> resumed_at{};
  std::string weights_sha256{};     // of the lowest rank, if identical and both runs stored it
  ModuleHashes untrained_sha256{};  // likewise
  // Whether the ledgers show equal final weights on every rank, as runs that part may have too.
  bool final_weights_equal = false;
  std::vector<std::string> not_compared{};  // if identical

  std::optional<Place> place{};
  // The stage at which the runs part. None if all that both ledgers hold is equal, even if they are
  // not identical.
  std::optional<Stage> stage{};
  std::string tensor{};
  // What differs, such as "the gradient of fc.weight (1 of 4 differ)".
  std::string what{};
  std::vector<std::string> equal{};  // what is still equal in that step
  Cause cause{};

  std::vector<FactPair> setup{};  // all facts that differ
  std::vector<std::string> notes{};
};

// Whether the ledgers lack what it takes to tell if the runs are identical.
bool is_undecided(const Report& report);

// "init", "batch", "rng", "gradient" or "weights".
std::string_view stage_name(Stage stage);

// Both end in a newline, and hold no control character or invalid UTF-8 from a ledger.
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace stoker::ledger

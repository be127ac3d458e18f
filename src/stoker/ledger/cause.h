// Why two runs part, as a pure function of what their ledgers show.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/difference.h"
#include "stoker/ledger/draws.h"
#include "stoker/ledger/part.h"
#include "stoker/ledger/setup.h"

namespace stoker::ledger {

struct Evidence {
  Difference difference;
  Facts facts_a;  // as they were in that step
  Facts facts_b;
  bool resumed = false;   // it is the first step of a run that went on from the other's weights
  bool is_first = false;  // no step was compared before it
  // The random generators whose states differ in that step, and those among them that steps draw
  // from.
  std::vector<std::string> generators;
  std::vector<std::string> generators_in_use;
  std::map<std::string, ExtraDraws> draws;  // where each began to differ, if that is known
  bool loading_draws = false;               // a run drew from one while it loaded that step
  // False if the full run's loader drew from none in the step at which the other resumed. It was
  // then within an epoch, whose order had been drawn before.
  bool may_draw_order = true;
  uint64_t evaluation_batches_a = 0;  // just before that step
  uint64_t evaluation_batches_b = 0;
  bool batches_seen = false;  // both runs have batches in that step
  bool is_joined = false;     // across numbers of ranks, where only global batches count
  bool buffers_differ = false;
  bool state_differs = false;  // the optimizer's
  bool exact = true;           // that step and the one before were recorded in full
  uint32_t optimizer = 0;      // that step's, in A
  bool has_gradient = true;    // the tensor that differs
  uint32_t world_size = 1;
  uint32_t world_size_b = 1;
  std::optional<Discord> discord_a;
  std::optional<Discord> discord_b;
  bool local_gradients_equal = false;  // seen on every rank
};

// An explanation that the ledgers allow too, though another is likelier.
struct Alternative {
  std::string kind;
  std::string text;
  std::string fix;
};

struct Cause {
  std::string kind;  // one of those that docs/reference/diff.md lists
  std::string text;
  std::string fix;
  bool certain = false;  // the ledgers prove `text`
  // The facts that can explain the difference, as prefixes of their keys.
  std::vector<std::string> suspects{};
  bool needs_rerun = false;  // `stoker repro` would tell more, and has not been tried
  std::optional<ExtraDraws> draws{};
  std::vector<Alternative> alternatives{};  // the likeliest first
};

Cause find_cause(const Evidence& evidence);

// The first of `causes`, with the others as its alternatives and with the suspects of all.
Cause first_of(std::vector<Cause> causes);

// The parts of find_cause() for a difference in a batch, and for one that began in a generator's
// state.
Cause batch_cause(const Evidence& evidence);
Cause generator_cause(const Evidence& evidence);

// Whether stoker.deterministic() or --deterministic has run, and has given both runs one seed. A
// fix then advises neither.
bool is_seeded(const Facts& facts);
bool are_seeded(const Evidence& evidence);
// How to turn on torch's deterministic algorithms, for a run that has them off.
std::string determinism_fix(const Facts& facts);
// A further sentence of a fix, with a space before it. Empty if the hash seeds are equal.
std::string hash_seed_fix(const Facts& a, const Facts& b);

// The first fact that differs between the runs, among those whose keys start with `start`.
std::optional<FactPair> first_differing(const Evidence& evidence, std::string_view start);

}  // namespace stoker::ledger

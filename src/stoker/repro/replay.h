// Runs a step again with a trace of its operators, until the one that differs is known.
#pragma once

#include "stoker/ledger/report.h"
#include "stoker/repro/origin.h"
#include "stoker/repro/runner.h"

namespace stoker::repro {

// Whether the runs had equal weights, batches and generators, and then parted in that same step.
bool parts_inside_a_step(const ledger::Report& report);

enum class Trust : uint8_t {
  kExact,    // the replay's ledger equals its original's, through the traced step
  kAsFar,    // the two are equal for as long as the two originals are
  kEarlier,  // it left its original inside an earlier step, which a race can do
  kNone,     // as when tracing has changed the results
};

// How far a replay can be trusted. `originals` compares the two runs, and `replay` compares one of
// them with its replay. It is a pure function.
Trust trust_in(const ledger::Report& originals, const ledger::Report& replay);

struct Original {
  std::string folder;
  RunPlan plan;
};

struct Search {
  std::optional<Origin> origin{};
  uint64_t step = 0;  // these two of the traces that show it
  uint32_t rank = 0;
  bool is_exact = false;  // both of those replays are Trust::kExact
  std::string obstacle;   // a sentence, if there is no origin
};

// Searches for the operator at which two runs part inside a step. If their variables differ, it
// compares only a replay of one with a replay of the other. Throws what the runner and
// ledger/compare.h throw.
Search search_operator(Runner& runner, const Original& a, const Original& b,
                       const ledger::Report& originals);

// Searches for the line that makes the extra draws, in the same way.
Search search_draw(Runner& runner, const Original& a, const Original& b,
                   const ledger::ExtraDraws& draws, uint32_t rank);

}  // namespace stoker::repro

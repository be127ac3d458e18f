#include "stoker/repro/replay.h"

#include <fmt/format.h>

#include "stoker/ledger/folder.h"
#include "stoker/repro/rerun.h"

namespace stoker::repro {
namespace {

// A race can come out the same twice.
constexpr size_t kMostReplays = 8;
constexpr size_t kMostUntrusted = 3;

struct TracedRun {
  std::string folder;
  const Original* original;
  bool is_exact;
};

std::vector<uint64_t> recorded_values(const std::string& folder, uint32_t rank, uint64_t number) {
  ledger::Reader reader(ledger::ledger_path(folder, rank, 0));
  std::vector<uint64_t> values;
  for (ledger::Step step; reader.next(step) && step.number <= number;) {
    if (step.number < number) continue;
    step[ledger::Kind::kDraws] = {};
    for (const ledger::Section& section : step.sections) {
      values.insert(values.end(), section.values.begin(), section.values.end());
    }
  }
  return values;
}

// None if the two are equal. The rank on which they part first is looked at first.
std::optional<Search> compare_traced(const TracedRun& a, const TracedRun& b) {
  const ledger::Report report = compare_from_start(a.folder, b.folder);
  if (!parts_inside_a_step(report)) return {};
  std::vector<uint32_t> ranks{report.place->rank};
  for (const auto& [rank, parts] : ledger::list_ledgers(a.folder)) {
    if (rank != ranks.front()) ranks.push_back(rank);
  }
  Search search{.step = report.place->step,
                .is_exact = a.is_exact && b.is_exact,
                .obstacle = "The traced replays differ too, and no traced operator shows why."};
  for (const uint32_t rank : ranks) {
    std::optional<Origin> origin =
        find_origin(read_trace(a.folder, rank), read_trace(b.folder, rank),
                    recorded_values(a.folder, rank, search.step));
    if (!origin || (search.origin && origin->kind != Origin::Kind::kOperator)) continue;
    search.origin = std::move(origin);
    search.rank = rank;
    if (search.origin->kind == Origin::Kind::kOperator) break;
  }
  return search;
}

Search no_origin(std::string obstacle) { return {.obstacle = std::move(obstacle)}; }

Search failed_replay(const ledger::Report& fault) {
  return no_origin(
      fmt::format("The traced replay did not work. {} {}", fault.cause.text, fault.cause.fix));
}

// The replays of the two runs take turns.
FinishedRun replay_step(Runner& runner, const Original& original, size_t turn, uint64_t step,
                        const std::string& generator = "") {
  return runner.run(
      {.purpose = fmt::format("tracing step {} of {}", step, turn % 2 == 0 ? "A" : "B"),
       .variables = original.plan.variables,
       .steps = step + 1,
       .traced_step = step,
       .traced_generator = generator});
}

}  // namespace

bool parts_inside_a_step(const ledger::Report& report) {
  return report.stage && *report.stage >= ledger::Stage::kUntrained &&
         *report.stage <= ledger::Stage::kUntrainedBuffer;
}

Trust trust_in(const ledger::Report& originals, const ledger::Report& replay) {
  if (replay.identical) return Trust::kExact;
  if (!parts_inside_a_step(replay)) return Trust::kNone;
  if (replay.place->step < originals.place->step) return Trust::kEarlier;
  const bool is_same_place = replay.stage == originals.stage && replay.tensor == originals.tensor;
  return is_same_place || replay.stage > originals.stage ? Trust::kAsFar : Trust::kNone;
}

Search search_operator(Runner& runner, const Original& a, const Original& b,
                       const ledger::Report& originals) {
  const bool are_alike = a.plan.variables == b.plan.variables;
  ledger::Report sought = originals;
  std::vector<TracedRun> traced;
  size_t untrusted = 0;
  for (size_t turn = 0; turn < kMostReplays; ++turn) {
    const Original& original = turn % 2 == 0 ? a : b;
    const FinishedRun run = replay_step(runner, original, turn, sought.place->step);
    if (const auto fault = fault_of(run)) return failed_replay(*fault);
    ledger::Report replay = compare_from_start(original.folder, run.folder);
    const Trust trust = trust_in(sought, replay);
    if (trust == Trust::kEarlier) {
      sought = std::move(replay);
      traced.clear();
    } else if (trust != Trust::kNone) {
      const TracedRun latest{run.folder, &original, trust == Trust::kExact};
      for (const TracedRun& earlier : traced) {
        if (!are_alike && earlier.original == latest.original) continue;
        if (std::optional<Search> search = compare_traced(earlier, latest)) return *search;
      }
      traced.push_back(latest);
    } else if (++untrusted == kMostUntrusted) {
      return no_origin(
          "The traced replays left their originals in another place, so tracing may change this "
          "step's results, and the traces were not trusted.");
    }
  }
  return no_origin(fmt::format(
      "No two of {} traced replays differed in that step. A rare race may need more: try again.",
      kMostReplays));
}

Search search_draw(Runner& runner, const Original& a, const Original& b,
                   const ledger::ExtraDraws& draws, uint32_t rank) {
  std::vector<Trace> traces;
  for (size_t turn = 0; turn < kMostReplays; ++turn) {
    const FinishedRun run =
        replay_step(runner, turn % 2 == 0 ? a : b, turn, draws.step, draws.generator);
    if (const auto fault = fault_of(run)) return failed_replay(*fault);
    Trace latest = read_trace(run.folder, rank);
    std::erase_if(latest,
                  [](const OperatorCall& call) { return call.kind != OperatorCall::Kind::kDraw; });
    for (const Trace& earlier : traces) {
      if (std::optional<Origin> origin = find_draw(earlier, latest)) {
        return {.origin = std::move(origin), .step = draws.step, .rank = rank, .obstacle = ""};
      }
    }
    traces.push_back(std::move(latest));
  }
  return no_origin(fmt::format(
      "No two of {} traced replays drew otherwise in that step, so the line is unknown.",
      kMostReplays));
}

}  // namespace stoker::repro

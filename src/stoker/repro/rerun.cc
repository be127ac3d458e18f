#include "stoker/repro/rerun.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/clock.h"
#include "stoker/ledger/compare.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/follower.h"
#include "stoker/ledger/outcome.h"

namespace stoker::repro {
namespace {

// Finding the cause takes that step on every rank, and for the first step also the second.
class Parting {
 public:
  explicit Parting(std::string original) : original_(std::move(original)) {}

  bool is_recorded(const std::string& folder) {
    if (!follower_) follower_.emplace(original_, folder);
    const std::optional<uint64_t> step = follower_->poll();
    if (!step) return false;
    if (!deadline_) deadline_ = Clock::now() + kWaitForOtherRanks;
    return all_hold(folder, std::max<uint64_t>(*step + 1, 2)) || Clock::now() > *deadline_;
  }

 private:
  static constexpr std::chrono::seconds kWaitForOtherRanks{60};

  bool all_hold(const std::string& folder, uint64_t steps) {
    for (const auto& [rank, parts] : ledger::list_ledgers(folder)) {
      readers_.try_emplace(rank, parts.front());
    }
    ledger::Step step;
    for (auto& [rank, reader] : readers_) {
      while (reader.steps() < steps) {
        if (!reader.next(step)) return false;
      }
      if (reader.header()->world_size > readers_.size()) return false;
    }
    return true;
  }

  std::string original_;
  std::optional<ledger::Follower> follower_;
  std::map<uint32_t, ledger::Reader> readers_;
  std::optional<Clock::time_point> deadline_;
};

bool has_restarts(const ledger::Listing& listing) {
  return std::ranges::any_of(listing, [](const auto& rank) { return rank.second.size() > 1; });
}

}  // namespace

std::optional<ledger::Reader> read_start(const std::string& folder) {
  const ledger::Listing listing = ledger::list_ledgers(folder);
  if (listing.empty()) return {};
  ledger::Reader reader(listing.begin()->second.front());
  if (ledger::Step step; !reader.next(step)) return {};
  return reader;
}

std::string first_fact(const std::string& folder, std::string_view key) {
  const std::optional<ledger::Reader> reader = read_start(folder);
  if (!reader) return "";
  const auto fact = reader->facts().find(key);
  return fact == reader->facts().end() ? "" : fact->second;
}

std::optional<ledger::Cause> why_recording_stopped(const std::string& folder) {
  for (const auto& [rank, parts] : ledger::list_ledgers(folder)) {
    for (const std::string& path : parts) {
      ledger::Reader reader(path);
      for (ledger::Step step; reader.next(step);) {
      }
      if (reader.end() && reader.end()->ending == ledger::Ending::kFailed) {
        return ledger::recording_stopped(path, reader.steps(), *reader.end());
      }
    }
  }
  return {};
}

std::optional<ledger::Report> fault_of(const FinishedRun& run) {
  if (!run.failure.empty()) {
    return ledger::Report{.cause = {"failed", fmt::format("The command {}.", run.failure),
                                    fmt::format("See its output in {}.", output_path(run)), true}};
  }
  if (std::optional<ledger::Cause> cause = why_recording_stopped(run.folder)) {
    return ledger::Report{.cause = std::move(*cause)};
  }
  if (read_start(run.folder)) return {};
  return ledger::Report{
      .cause = {"no_steps",
                "The command took no step that Stoker could record, so nothing was compared.",
                "A step is a call of a torch optimizer's step(). The job's Python must have "
                "Stoker installed, and must not be started with -E, -I or -S.",
                true}};
}

bool is_fault(const ledger::Report& report) {
  return report.cause.kind == "failed" || ledger::is_undecided(report);
}

ledger::Report compare_from_start(const std::string& original, const std::string& rerun) {
  const ledger::Listing a = ledger::list_ledgers(original);
  const ledger::Listing b = ledger::list_ledgers(rerun);
  ledger::Alignment start;
  if (!a.empty() && !b.empty()) {
    start = ledger::align(a.begin()->second.front(), b.begin()->second.front());
  }
  ledger::CompareOptions options;
  options.align = start.skipped() == 0 && (has_restarts(a) || has_restarts(b));
  ledger::Report report = ledger::compare_runs(original, rerun, options);
  if (start.skipped_a > 0) {
    report.cause = {"resumed",
                    fmt::format("The rerun starts from the weights that the original had after "
                                "step {}: it has resumed from a checkpoint.",
                                start.skipped_a - 1),
                    "Give the script {run} as its folder for checkpoints, which is new each time.",
                    true,
                    {"command"}};
  }
  return report;
}

Rerun run_against(Runner& runner, const std::string& original, RunPlan plan) {
  Parting parting(original);
  plan.is_enough = [&parting, also = plan.is_enough](const std::string& folder) {
    return (also && also(folder)) || parting.is_recorded(folder);
  };
  FinishedRun run = runner.run(plan);
  ledger::Report report = compare_from_start(original, run.folder);
  if (std::optional<ledger::Report> fault = fault_of(run)) {
    if (report.stage && report.stage != ledger::Stage::kFinalWeights) {
      report.notes.push_back("After that, B was cut short. " + fault->cause.text);
    } else {
      report = std::move(*fault);
    }
  }
  return {std::move(run), std::move(report)};
}

}  // namespace stoker::repro

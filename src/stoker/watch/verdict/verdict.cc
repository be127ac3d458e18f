#include "stoker/watch/verdict/verdict.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "stoker/watch/verdict/findings.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::string_view, 9> kVerdictNames = {
    "none",         "mismatch", "deadlock", "left_early", "rank_died",
    "never_joined", "stalled",  "network",  "exit_hang"};

// Keeps the verdict and its force, and takes the better explanation if there is one.
std::optional<Finding> explained_by_groups(const World& world, std::optional<Finding> finding) {
  if (!finding || finding->verdict == Verdict::kRankDied) return finding;
  if (std::optional<Finding> skipped = find_skipped_group(world)) {
    finding->culprits = std::move(skipped->culprits);
    finding->message = std::move(skipped->message);
    finding->fix = std::move(skipped->fix);
  }
  return finding;
}

std::optional<Finding> judge_world(const World& world, const Limits& limits) {
  std::optional<Finding> finding = find_mismatch(world, limits, false);
  if (!finding) finding = find_departure(world, limits);
  if (!finding) finding = explained_by_groups(world, find_deadlock(world, limits));
  if (finding) {
    finding->ends_job = true;
    return finding;
  }
  std::optional<Finding> stall = explained_by_groups(world, find_stall(world, limits));
  // The loader's wait began a little before that of the other ranks, but is noticed later.
  Limits eager = limits;
  if (stall)
    eager.stall_warning = std::min(limits.stall_warning, limits.stall_timeout.value_or(kNever)) / 2;
  finding = find_loader_stall(world.seen(), eager);
  if (!finding) return stall;
  finding->attempt = world.attempt();
  finding->ends_job = finding->ends_job || (stall && stall->ends_job);
  return finding;
}

std::optional<Finding> cause_in(const World& world, const Limits& limits) {
  std::optional<Finding> finding = find_mismatch(world, limits, true);
  return finding ? finding : explained_by_groups(world, find_first_failure(world));
}

}  // namespace

std::string_view name_of(Verdict verdict) { return kVerdictNames.at(static_cast<size_t>(verdict)); }

void drop_unproved_waits(Snapshot& snapshot) {
  const auto is_doubtful = [](const ProcessState& process, const Pending& operation) {
    return !process.groups[operation.group].sees_ends && operation.wait == Wait::kNone;
  };
  const auto has_doubts = [](const ProcessState& process) {
    return !std::ranges::all_of(process.groups, &GroupState::sees_ends);
  };
  if (std::ranges::none_of(snapshot.processes, has_doubts)) return;
  std::set<const Pending*> proved;
  for (const World& world : World::all_in(snapshot)) {
    for (const ProcessState* process : world.seen()) {
      for (const Pending& operation : process->operations) {
        if (!is_doubtful(*process, operation) || !world.is_counted(*process, operation)) continue;
        const MissingRanks& missing = world.missing_ranks(*process, operation);
        const auto is_watched = [&](int32_t rank) { return world.is_watched(rank); };
        if (missing.needs_all && std::ranges::any_of(missing.absent, is_watched))
          proved.insert(&operation);
      }
    }
  }
  for (ProcessState& process : snapshot.processes) {
    std::vector<Pending> kept;
    for (const Pending& operation : process.operations) {
      if (!is_doubtful(process, operation) || proved.contains(&operation))
        kept.push_back(operation);
    }
    process.operations = std::move(kept);
  }
}

std::vector<Finding> suspicions(const Snapshot& snapshot) {
  std::vector<Finding> findings;
  for (const World& world : World::all_in(snapshot)) {
    if (auto finding = find_crossed_labels(world)) findings.push_back(std::move(*finding));
  }
  return findings;
}

std::vector<Finding> judge(const Snapshot& snapshot, const Limits& limits) {
  std::vector<Finding> findings;
  const std::vector<World> worlds = World::all_in(snapshot);
  for (const World& world : worlds) {
    if (auto finding = judge_world(world, limits)) findings.push_back(std::move(*finding));
  }
  std::set<const ProcessState*> in_worlds;
  for (const World& world : worlds) in_worlds.insert(world.seen().begin(), world.seen().end());
  for (const ProcessState& process : snapshot.processes) {
    if (!process.loading_for || in_worlds.contains(&process)) continue;
    if (auto finding = find_loader_stall({&process}, limits))
      findings.push_back(std::move(*finding));
  }
  std::ranges::move(find_exit_hangs(snapshot, worlds, limits), std::back_inserter(findings));
  const bool has_rank = std::ranges::any_of(
      snapshot.processes, [](const ProcessState& process) { return process.rank >= 0; });
  const Millis silence = snapshot.launcher_silent_for;
  const bool is_past_limit = limits.stall_timeout && silence >= limits.stall_timeout;
  if (!has_rank && (silence >= limits.stall_warning || is_past_limit)) {
    findings.push_back(silent_launcher(silence));
    findings.back().ends_job = is_past_limit;
  }
  for (Finding& finding : findings) finding.ends_job = finding.ends_job && !limits.warn_only;
  std::ranges::stable_sort(findings, std::greater(), &Finding::is_proof);
  return findings;
}

std::optional<Finding> first_cause(const Snapshot& snapshot, const Limits& limits) {
  const std::vector<World> worlds = World::all_in(snapshot);
  return worlds.empty() ? std::nullopt : cause_in(worlds.front(), limits);
}

std::vector<Finding> earlier_causes(const Snapshot& snapshot, const Limits& limits) {
  std::vector<Finding> causes;
  for (const World& world : World::past_in(snapshot)) {
    if (auto cause = cause_in(world, limits)) causes.push_back(std::move(*cause));
  }
  return causes;
}

std::optional<ProcessId> latest_attempt(const Snapshot& snapshot) {
  const std::vector<World> worlds = World::all_in(snapshot);
  return worlds.empty() ? std::nullopt : std::optional(worlds.front().attempt());
}

std::vector<int32_t> still_saving(const Finding& finding, const Snapshot& snapshot,
                                  const Limits& limits) {
  const std::set<ProcessId> concerned(finding.processes.begin(), finding.processes.end());
  std::vector<int32_t> ranks;
  for (const ProcessState& process : snapshot.processes) {
    if (!concerned.contains(process.id) || process.life == Life::kEnded || process.stale > 5s) {
      continue;
    }
    const Activity& activity = process.activity;
    // Collectives also count as writes, so only a write well after the last collective shows
    // saving.
    const bool writes = activity.unsaved_for < 2s && process.quiet_for > activity.unsaved_for + 1s;
    const Millis patience = process.life == Life::kRunning
                                ? limits.stall_timeout.value_or(limits.stall_warning)
                                : limits.exit_timeout.value_or(limits.exit_warning);
    const bool only_logs =
        std::min(activity.silent_for, process.quiet_for) >= kTrickleLasts * patience;
    // Some backends spin while they shut down, so computing alone does not count for ever.
    const bool works_on =
        (process.role == Role::kLeft || process.life == Life::kExiting) &&
        process.life != Life::kFinalizing && awaited_by(process) == nullptr &&
        std::min(process.left_ago, activity.idle_for) < patience &&
        std::min({process.left_ago, activity.silent_for, activity.unsaved_for}) < 10 * patience;
    // A rank that waits can save only on another thread, whose writes may be mere logging or the
    // store's answers.
    const bool waits = process.role == Role::kJoining || awaited_by(process) != nullptr;
    const bool saves_aside =
        activity.silent_for < 2s && process.quiet_for < 10 * limits.stall_warning;
    if ((writes && !only_logs && (!waits || saves_aside)) || works_on)
      ranks.push_back(process.rank);
  }
  sort_ranks(ranks);
  return ranks;
}

}  // namespace stoker::watch

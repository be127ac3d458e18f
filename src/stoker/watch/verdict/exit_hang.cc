// A script is over, and its process stays.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

// An exit that makes progress is most likely saving or uploading, but may be a loop that never
// ends. It gets this many times the patience.
constexpr int kSlowExitLasts = 6;

// MPI and NCCL make a rank that is done wait for the others as it shuts down.
std::set<ProcessId> excused_from_exiting(const std::vector<World>& worlds) {
  std::set<ProcessId> excused;
  for (const World& world : worlds) {
    const bool goes_on =
        std::ssize(world.seen()) < world.size() ||
        std::ranges::any_of(
            world.seen(),
            [](const ProcessState* process) { return process->life == Life::kRunning; });
    for (const ProcessState* process : world.seen()) {
      if (goes_on && process->life == Life::kFinalizing) excused.insert(process->id);
    }
  }
  return excused;
}

const char* how_to_exit(std::string_view holder, bool is_working) {
  if (is_working) return "If it is still saving or uploading, all is well. If not, see its stack.";
  if (holder.starts_with("the exit handler")) {
    return "Give that handler's wait a timeout, or do its work before the script ends.";
  }
  if (holder.empty()) {
    return "A library waits as it shuts down. Close it before the script ends: for torch, call\n"
           "dist.destroy_process_group() and delete the DataLoaders' iterators.";
  }
  return "Before the script ends, stop and join its threads and processes, or start them with\n"
         "daemon=True, and empty its queues. A DataLoader's workers must not ignore SIGTERM.";
}

std::optional<Finding> find_exit_hang(const ProcessState& process, const Limits& limits) {
  if (!process.is_script || process.life == Life::kRunning || process.life == Life::kEnded) {
    return std::nullopt;
  }
  const Millis patience = std::min(limits.exit_warning, limits.exit_timeout.value_or(kNever));
  const bool communicates = process.role == Role::kMember &&
                            (process.quiet_for < patience || awaited_by(process) != nullptr);
  const bool is_past_limit =
      limits.exit_timeout &&
      std::min(process.exiting_for, process.activity.idle_for) >= limits.exit_timeout;
  const bool is_working = is_making_progress(process) && !is_past_limit;
  if (communicates ||
      process.exiting_for < (is_working ? kSlowExitLasts * limits.exit_warning : patience)) {
    return std::nullopt;
  }
  const std::string holder = process.exit_holders.empty() ? "" : process.exit_holders.front();
  Finding finding;
  finding.verdict = Verdict::kExitHang;
  if (process.rank >= 0) finding.culprits = {process.rank};
  finding.processes = {process.id};
  finding.attempt = process.id;
  finding.subject = is_working ? "working" : "idle";
  finding.ends_job = is_past_limit;
  finding.message =
      fmt::format("{} script ended {} ago, but {} keeps the process from exiting; it {}.",
                  process.rank >= 0 ? fmt::format("Rank {}'s", process.rank) : "The",
                  describe(process.exiting_for), holder.empty() ? "native code" : holder,
                  describe_progress(process));
  finding.fix = how_to_exit(holder, is_working);
  return finding;
}

}  // namespace

std::vector<Finding> find_exit_hangs(const Snapshot& snapshot, const std::vector<World>& worlds,
                                     const Limits& limits) {
  const std::set<ProcessId> excused = excused_from_exiting(worlds);
  std::vector<Finding> findings;
  for (const ProcessState& process : snapshot.processes) {
    if (excused.contains(process.id)) continue;
    if (auto finding = find_exit_hang(process, limits)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace stoker::watch

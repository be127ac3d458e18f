// A rank is gone while others need it.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "stoker/text/text.h"
#include "stoker/watch/verdict/causes.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

// Failures that are seen this close together may have come in either order.
constexpr Millis kTogether = 1s;

// Ranks that are gone, and those that have posted what needs them.
struct Desertion {
  std::vector<int32_t> gone;
  std::vector<int32_t> waiting;
  // Of the first that waits. The operation is null in init_process_group.
  std::string where;
  const ProcessState* waiter = nullptr;
  const Pending* operation = nullptr;
};

bool has_failed(const ProcessState& process) {
  return process.failure && !process.failure->was_ordered;
}

Millis failed_ago(const ProcessState& process) { return before_now(process, process.failure->ago); }

bool is_victim(const ProcessState& process) {
  // NCCL's watchdog aborts a rank that has waited too long.
  const bool was_aborted = process.failure->signal == SIGABRT && awaited_by(process) != nullptr &&
                           process.quiet_for > process.failure->ago + 5s;
  return process.failure->in_communication || was_aborted ||
         std::ranges::count(process.operations, Wait::kFailed, &Pending::wait) > 0;
}

bool surely_waits(const ProcessState& process, const Pending& operation, const Limits& limits) {
  if (operation.wait == Wait::kTimed || operation.wait == Wait::kFailed) return false;
  if (operation.wait == Wait::kBlocking) {
    // Another thread may only be listening while the script goes on.
    return operation.by_main_thread || is_collective(process.calls[operation.call].kind) ||
           (process.knows_threads && process.free_threads.empty() && !process.waits_unseen);
  }
  const bool is_needed =
      operation.wait == Wait::kStream || is_collective(process.calls[operation.call].kind);
  if (!process.groups[operation.group].on_device) {
    return is_needed && waits_natively(process, limits);
  }
  return is_needed && process.knows_threads && !process.activity.holds_gil;
}

std::vector<int32_t> gone_for_good(const World& world, const MissingRanks& missing) {
  std::vector<int32_t> gone;
  std::ranges::copy_if(missing.absent, std::back_inserter(gone), [&](int32_t rank) {
    return world.is_watched(rank) && is_gone(*world.at(rank));
  });
  return missing.needs_all || gone.size() == missing.absent.size() ? gone : std::vector<int32_t>();
}

// The ranks that were killed before their part of the operation was done.
std::vector<int32_t> dead_within(const World& world, const ProcessState& waiter,
                                 const Pending& operation,
                                 const std::vector<const ProcessState*>& dead) {
  const Call& call = waiter.calls[operation.call];
  std::vector<int32_t> ranks;
  for (const ProcessState* process : dead) {
    for (const Pending& other : process->operations) {
      const Call& part = process->calls[other.call];
      const bool is_counterpart = is_collective(call.kind)
                                      ? is_collective(part.kind)
                                      : !is_collective(part.kind) && part.kind != call.kind &&
                                            other.tag == operation.tag &&
                                            part.peer == waiter.rank && call.peer == process->rank;
      if (is_counterpart && other.number == operation.number &&
          &world.group_of(*process, other) == &world.group_of(waiter, operation)) {
        ranks.push_back(process->rank);
      }
    }
  }
  return ranks;
}

template <class Waits>
Desertion desertion_from_operations(const World& world, const Limits& limits, Waits waits) {
  std::vector<const ProcessState*> dead;
  std::ranges::copy_if(world.seen(), std::back_inserter(dead), [](const ProcessState* process) {
    return process->life == Life::kEnded && process->failure && process->blind.empty();
  });
  Desertion found;
  std::unordered_map<const MissingRanks*, bool> is_doomed;
  for (const ProcessState* process : world.seen()) {
    if (!process->blind.empty()) continue;
    for (const Pending& operation : process->operations) {
      if (!waits(*process, operation) || !world.is_counted(*process, operation)) continue;
      const MissingRanks& missing = world.missing_ranks(*process, operation);
      const bool is_silent =
          process->life == Life::kEnded || process->activity.silent_for >= limits.settle;
      if (!missing.needs_all && !is_silent) continue;
      const auto [entry, is_new] = is_doomed.try_emplace(&missing);
      if (is_new) {
        std::vector<int32_t> gone = gone_for_good(world, missing);
        if (gone.empty()) gone = dead_within(world, *process, operation, dead);
        entry->second = !gone.empty();
        found.gone.insert(found.gone.end(), gone.begin(), gone.end());
      }
      if (!entry->second) continue;
      if (found.waiting.empty()) {
        found.where = describe_with_site(process->calls[operation.call]);
        found.waiter = process;
        found.operation = &operation;
      }
      found.waiting.push_back(process->rank);
    }
  }
  sort_ranks(found.gone);
  sort_ranks(found.waiting);
  return found;
}

template <class Waits>
Desertion desertion_from_joining(const World& world, Waits waits) {
  Desertion found;
  if (world.is_ambiguous()) return found;
  for (const ProcessState* process : world.seen()) {
    const bool has_joined = process->role > Role::kJoining;
    if (process->role == Role::kJoining && waits(*process)) {
      if (found.waiting.empty()) found.where = "init_process_group at " + process->join_site;
      found.waiting.push_back(process->rank);
    } else if (!has_joined && process->life == Life::kEnded && process->blind.empty()) {
      found.gone.push_back(process->rank);
    }
  }
  return found.waiting.empty() ? Desertion() : found;
}

std::string who_waits(const Desertion& desertion, bool still) {
  return fmt::format("{} in {}",
                     still ? ranks_that(desertion.waiting, "waits", "wait")
                           : ranks_that(desertion.waiting, "was", "were"),
                     desertion.where);
}

Finding died(const World& world, std::vector<int32_t> ranks, const std::string& others) {
  const ProcessState& first = *world.at(ranks.front());
  const Failure& failure = *first.failure;
  Finding finding = finding_in(world, Verdict::kRankDied, std::move(ranks));
  finding.is_proof = true;
  std::vector<int32_t> rest = finding.culprits;
  std::erase(rest, first.rank);
  finding.message =
      fmt::format("Rank {} {}{}{}.", first.rank, describe(failure),
                  rest.empty() ? "" : fmt::format(" ({} failed too)", name_ranks(rest)),
                  others.empty() ? "" : ", while " + others);
  if (!failure.exception.empty() || failure.code) {
    finding.fix = fmt::format(
        "Read rank {}'s own error. Lost connections and timeouts on other ranks follow from it.",
        first.rank);
  } else if (failure.signal == SIGKILL || failure.signal == SIGTERM || failure.signal == 0) {
    finding.fix = fmt::format(
        "Something outside killed it, most often for want of memory: on {}, see `dmesg -T` and\n"
        "the scheduler's log. Errors on other ranks follow from it.",
        printable(first.host));
  } else {
    finding.fix = "It crashed in native code. Run with PYTHONFAULTHANDLER=1 to see where.";
  }
  return finding;
}

Finding never_joined(const World& world, const Desertion& desertion, bool still) {
  const ProcessState& first = *world.at(desertion.gone.front());
  Finding finding = finding_in(world, Verdict::kNeverJoined, desertion.gone);
  finding.is_proof = true;
  finding.message = capitalized(fmt::format(
      "{} {} before joining the others, while {}.", name_ranks(finding.culprits),
      first.failure ? describe(*first.failure) : "exited", who_waits(desertion, still)));
  finding.fix =
      "Every rank must call init_process_group. Look for an error, an exit or a condition on the\n"
      "rank before that call. A longer timeout will not help.";
  return finding;
}

Finding left_early(const World& world, const Desertion& desertion, bool still) {
  const ProcessState& first = *world.at(desertion.gone.front());
  if (first.role < Role::kMember) return never_joined(world, desertion, still);
  Finding finding = finding_in(world, Verdict::kLeftEarly, desertion.gone);
  finding.is_proof = true;
  const std::string site = first.last_call ? first.calls[*first.last_call].site : "";
  finding.message = capitalized(fmt::format(
      "{} left early{}, while {}.", name_ranks(finding.culprits),
      site.empty() ? "" : ", after communicating at " + site, who_waits(desertion, still)));
  if (desertion.operation != nullptr) {
    finding.fix = explain_parting(
        Course::without_call(first, finding.culprits),
        Course::waiting_in(*desertion.waiter, *desertion.operation, desertion.waiting), "");
  }
  return finding;
}

// Ranks that failed for reasons of their own, and not after others had. The first is first.
std::vector<int32_t> own_failures(const World& world) {
  std::vector<const ProcessState*> failed;
  for (const ProcessState* process : world.seen()) {
    if (has_failed(*process)) failed.push_back(process);
  }
  std::ranges::stable_sort(failed, std::greater(), [](auto* one) { return failed_ago(*one); });
  std::vector<int32_t> ranks;
  std::vector<int32_t> terminated;
  bool has_victim = false;
  for (const ProcessState* process : failed) {
    const Failure& failure = *process->failure;
    const Millis later_by = failed_ago(*failed.front()) - failed_ago(*process);
    const bool was_told = failure.signal == SIGTERM || failure.signal == SIGINT;
    // A rank may have closed its connections in a `finally` block, long before it raised.
    const bool left_first = before_now(*process, process->left_ago) >= failed_ago(*failed.front());
    if (is_victim(*process)) {
      has_victim = true;
    } else if (was_told) {
      // A launcher does this to all the others once one has failed.
      if (later_by == 0ms) terminated.push_back(process->rank);
    } else if (later_by <= kTogether || (left_first && failure.signal == 0)) {
      ranks.push_back(process->rank);
    }
  }
  const bool one_was_singled_out =
      !terminated.empty() &&
      (has_victim || terminated.size() < failed.size() || failed.size() == 1);
  return ranks.empty() && one_was_singled_out ? terminated : ranks;
}

// The ranks that left of their own accord, before the first failure.
std::vector<int32_t> leavers(const World& world, std::vector<int32_t> gone) {
  Millis first_failure{};
  for (const ProcessState* process : world.seen()) {
    if (process->failure) first_failure = std::max(first_failure, failed_ago(*process));
  }
  std::erase_if(gone, [&](int32_t rank) {
    const ProcessState& process = *world.at(rank);
    const Millis left_ago = before_now(process, process.left_ago);
    if (!process.failure) return left_ago + kTogether < first_failure;
    return is_victim(process) || left_ago <= failed_ago(process) || left_ago < first_failure;
  });
  return gone;
}

// A rank that has left without posting its part is to blame before one that was killed for that.
std::optional<Finding> blame(const World& world, Desertion desertion, bool still) {
  std::vector<int32_t> failed = own_failures(world);
  const std::vector<int32_t> left = leavers(world, desertion.gone);
  const auto was_terminated = [&](int32_t rank) {
    return world.at(rank)->failure->signal == SIGTERM;
  };
  if (!left.empty() && std::ranges::all_of(failed, was_terminated)) {
    desertion.gone = left;
    return left_early(world, desertion, still);
  }
  if (failed.empty()) return std::nullopt;
  const std::set<int32_t> culprits(failed.begin(), failed.end());
  std::erase_if(desertion.waiting, [&](int32_t rank) { return culprits.contains(rank); });
  if (world.at(failed.front())->role == Role::kOutside && world.is_watched(failed.front()) &&
      !desertion.waiting.empty()) {
    desertion.gone = std::move(failed);
    return never_joined(world, desertion, still);
  }
  return died(world, std::move(failed),
              desertion.waiting.empty() ? "" : who_waits(desertion, still));
}

}  // namespace

std::optional<Finding> find_departure(const World& world, const Limits& limits) {
  Desertion desertion = desertion_from_joining(world, [&](const ProcessState& process) {
    return process.life == Life::kRunning && process.joined_ago >= limits.settle;
  });
  if (desertion.gone.empty()) {
    desertion = desertion_from_operations(
        world, limits, [&](const ProcessState& process, const Pending& operation) {
          return has_settled(process, limits) && surely_waits(process, operation, limits);
        });
    // One waiting rank is proof enough, but the report also names the ranks that came to wait
    // later.
    const auto waits = [](const ProcessState& process, const Pending& operation) {
      return process.life != Life::kEnded && awaited_by(process) == &operation;
    };
    if (!desertion.gone.empty()) {
      const Desertion all = desertion_from_operations(world, {.settle = 0ms}, waits);
      if (all.gone == desertion.gone) desertion = all;
    }
  }
  // By then a launcher that reacts to the loss has done so.
  const bool is_fresh = std::ranges::any_of(desertion.gone, [&](int32_t rank) {
    return before_now(*world.at(rank), world.at(rank)->left_ago) < limits.settle;
  });
  if (desertion.gone.empty() || is_fresh) return std::nullopt;
  if (std::optional<Finding> finding = blame(world, desertion, true)) return finding;
  if (std::optional<Finding> finding = find_first_failure(world)) return finding;
  // The ranks that are gone were asked to end, and their peers may be winding down too.
  if (world.at(desertion.gone.front())->failure) return std::nullopt;
  return left_early(world, desertion, true);
}

std::optional<Finding> find_first_failure(const World& world) {
  if (world.is_ambiguous() || world.size() < 2) return std::nullopt;
  const ProcessState* first = nullptr;
  for (const ProcessState* process : world.seen()) {
    if (has_failed(*process) && (first == nullptr || failed_ago(*process) > failed_ago(*first))) {
      first = process;
    }
  }
  if (first == nullptr) return std::nullopt;

  Desertion desertion = desertion_from_joining(world, [](const ProcessState&) { return true; });
  if (desertion.gone.empty()) {
    desertion = desertion_from_operations(
        world, {}, [](const ProcessState& process, const Pending& operation) {
          return operation.wait != Wait::kNone || is_collective(process.calls[operation.call].kind);
        });
  }
  if (std::optional<Finding> finding = blame(world, desertion, false)) return finding;
  if (is_victim(*first)) return explain_timeout(world, *first);
  return std::nullopt;
}

}  // namespace stoker::watch

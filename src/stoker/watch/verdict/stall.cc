// Ranks have waited long, and nothing proves that they will wait for ever.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "stoker/text/text.h"
#include "stoker/watch/verdict/causes.h"
#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

constexpr const char* kNetworkFix =
    "Run `stoker check -H host1,host2,...` to test the hosts pair by pair. The usual causes are a\n"
    "firewall, unequal MTUs and a wrong interface (GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME).";

// Who waits for whom, followed to the ranks that wait for nobody.
struct Stall {
  std::vector<int32_t> waiting;
  std::vector<int32_t> absent;
  // Absent too, but waiting themselves.
  std::vector<int32_t> relays;
  std::string where;
  Millis waited{};
  bool in_joining = false;
};

Millis waited_by(const ProcessState& process) {
  return process.role == Role::kJoining ? process.joined_ago : process.quiet_for;
}

// NCCL tells only which operation it has last seen end. So one that has overtaken another seems to
// be under way for ever: often among messages, which have a stream for each peer, and among
// collectives by a rare race. Once all have come, only another rank's wait bears a collective out.
bool may_have_ended(const World& world, const ProcessState& process, const Pending& operation) {
  const GroupState& state = process.groups[operation.group];
  const bool holds_host = operation.wait != Wait::kNone && operation.wait != Wait::kStream;
  if (!state.on_device || holds_host || !world.missing_ranks(process, operation).absent.empty()) {
    return false;
  }
  if (!state.messages.empty()) return true;
  const Group& group = world.group_of(process, operation);
  return std::ranges::none_of(group.states, [&](const auto& member) {
    const ProcessState& other = *world.at(member.first);
    return &other != &process && std::ranges::any_of(other.operations, [&](const Pending& part) {
      return &other.groups[part.group] == member.second && part.number == operation.number;
    });
  });
}

bool is_waiting(const World& world, const ProcessState& process) {
  if (process.life == Life::kEnded || process.activity.is_stopped) return false;
  const Pending* operation = awaited_by(process);
  return process.role == Role::kJoining ||
         (operation != nullptr && !may_have_ended(world, process, *operation));
}

std::string where_is(const ProcessState& process) {
  const Pending* operation = awaited_by(process);
  if (operation != nullptr) return describe_with_site(process.calls[operation->call]);
  if (process.role == Role::kJoining) return "init_process_group at " + process.join_site;
  return process.last_call ? describe_with_site(process.calls[*process.last_call]) : "torch";
}

Stall follow(const World& world, std::vector<int32_t> waiting, const Limits& limits) {
  Stall stall;
  const ProcessState& first = *world.at(waiting.front());
  stall.where = where_is(first);
  stall.in_joining = first.role == Role::kJoining;
  for (const int32_t rank : waiting) {
    stall.waited = std::max(stall.waited, waited_by(*world.at(rank)));
  }
  stall.waiting = waiting;

  std::vector<bool> is_met(world.size());
  const auto meet = [&](int32_t rank) {
    if (is_met[rank]) return;
    is_met[rank] = true;
    const ProcessState* process = world.at(rank);
    if (process != nullptr && is_waiting(world, *process) && waited_by(*process) >= limits.settle) {
      stall.relays.push_back(rank);
      waiting.push_back(rank);
    } else {
      stall.absent.push_back(rank);
    }
  };
  if (stall.in_joining) {
    waiting.clear();
    for (int32_t rank = 0; rank < world.size(); ++rank) {
      const ProcessState* process = world.at(rank);
      if (process == nullptr || process->role == Role::kOutside) stall.absent.push_back(rank);
    }
  }
  std::unordered_set<const MissingRanks*> followed;
  while (!waiting.empty()) {
    const ProcessState& process = *world.at(waiting.back());
    waiting.pop_back();
    const Pending* operation = awaited_by(process);
    if (operation == nullptr) continue;
    const MissingRanks& missing = world.missing_ranks(process, *operation);
    if (followed.insert(&missing).second) std::ranges::for_each(missing.absent, meet);
  }
  // A rank that was stopped after it had posted its part still holds the others up.
  for (const ProcessState* process : world.seen()) {
    if (process->activity.is_stopped && process->life != Life::kEnded) meet(process->rank);
  }
  sort_ranks(stall.absent);
  sort_ranks(stall.relays);
  return stall;
}

Finding blame_absent(const World& world, const Stall& stall, const std::string& waits) {
  // Ranks that Stoker cannot see may only be waiting too.
  std::vector<int32_t> culprits = stall.absent;
  std::erase_if(culprits, [&](int32_t rank) { return !world.is_watched(rank); });
  const ProcessState* first = culprits.empty() ? nullptr : world.at(culprits.front());
  if (first == nullptr) culprits = stall.absent;

  const bool is_over = first != nullptr && first->life != Life::kRunning && !first->failure;
  const Verdict verdict = stall.in_joining && first != nullptr ? Verdict::kNeverJoined
                          : is_over                            ? Verdict::kLeftEarly
                                                               : Verdict::kStalled;
  Finding finding = finding_in(world, verdict, std::move(culprits));
  std::string state = "out of Stoker's sight";
  if (first != nullptr && first->life == Life::kEnded) {
    state = stall.in_joining ? "which had not called it" : "which had not come";
  } else if (first != nullptr) {
    state = fmt::format(
        "{}{} {}", is_over ? "whose script is over, and " : "",
        finding.culprits.size() == 1 ? "which" : fmt::format("of which {}", first->rank),
        describe_progress(*first));
  }
  finding.message = fmt::format("{} for {}, {}.", waits, name_ranks(finding.culprits), state);
  const ProcessState* unwatched = first == nullptr ? world.at(finding.culprits.front()) : nullptr;
  const ProcessState& waiter = *world.at(stall.waiting.front());
  const Pending* operation = awaited_by(waiter);
  const auto parting = [&](auto explain_by) {
    if (operation == nullptr) return std::string();
    return explain_by(Course::without_call(*first, finding.culprits),
                      Course::waiting_in(waiter, *operation, stall.waiting));
  };
  if (unwatched != nullptr) {
    finding.fix =
        fmt::format("Stoker cannot tell whether rank {} on {} has made the call: {}.",
                    unwatched->rank, printable(unwatched->host), printable(unwatched->blind));
  } else if (first == nullptr) {
    finding.fix =
        "If it runs on another host, start it under `stoker run` too.\n"
        "If it never started, see the launcher's log and run `stoker check` on the hosts.";
  } else if (stall.in_joining) {
    finding.fix = "Every rank must call init_process_group: see where this one is instead.";
  } else if (is_over) {
    finding.fix =
        parting([](const Course& a, const Course& b) { return explain_parting(a, b, ""); });
  } else if (first->activity.is_stopped) {
    finding.fix = fmt::format("Continue it with `kill -CONT {}` on {}.", first->id.pid,
                              printable(first->host));
  } else {
    finding.fix = is_making_progress(*first)
                      ? "If it is doing long work alone, such as a checkpoint, all is well."
                      : "If it is stuck in a read or on a lock, see its stack.";
    if (const std::string cause = parting(explain_absence); !cause.empty())
      finding.fix += "\n" + cause;
  }
  if (first != nullptr && is_making_progress(*first)) finding.subject += " progress";
  return finding;
}

Finding explain(const World& world, const Stall& stall, const std::string& waits) {
  if (!stall.absent.empty()) return blame_absent(world, stall, waits);
  if (stall.relays.empty()) {
    Finding finding = finding_in(world, Verdict::kNetwork, {});
    finding.message = waits + ": every rank has come, but nothing moves.";
    finding.fix = kNetworkFix;
    return finding;
  }
  Finding finding = finding_in(world, Verdict::kStalled, stall.relays);
  finding.message =
      fmt::format("{}, and {}.", waits,
                  ranks_that(stall.relays, "waits for itself", "seem to wait for each other"));
  finding.fix = "Make these calls in the same order on all ranks.";
  for (const int32_t rank : stall.relays) {
    if (world.at(rank)->free_threads.empty()) continue;
    finding.fix += fmt::format("\nIt is a deadlock unless thread \"{}\" of rank {} ends the wait.",
                               printable(world.at(rank)->free_threads.front()), rank);
    break;
  }
  return finding;
}

// For how long nothing has happened that could be on its way to ending the wait.
Millis hopeless_for(const World& world, const Stall& stall) {
  Millis span = stall.waited;
  for (const int32_t rank : stall.absent) {
    const ProcessState* process = world.at(rank);
    if (process == nullptr || process->life == Life::kEnded) continue;
    const Millis trickle = std::min(process->activity.silent_for, stall.waited) / kTrickleLasts;
    span = std::min(span, std::max(process->activity.unsaved_for, trickle));
    if (process->role == Role::kMember) span = std::min(span, process->quiet_for);
  }
  if (stall.absent.empty()) {
    for (const int32_t rank : stall.waiting) {
      span = std::min(span, world.at(rank)->activity.silent_for);
    }
  }
  return span;
}

}  // namespace

std::optional<Finding> find_stall(const World& world, const Limits& limits) {
  const Millis patience = std::min(limits.stall_warning, limits.stall_timeout.value_or(kNever));
  std::vector<int32_t> waiting;
  bool is_long = false;
  for (const ProcessState* process : world.seen()) {
    if (!is_waiting(world, *process) || waited_by(*process) < std::min(patience, limits.settle))
      continue;
    waiting.push_back(process->rank);
    is_long = is_long || waited_by(*process) >= patience;
  }
  if (!is_long) return std::nullopt;

  const Stall stall = follow(world, std::move(waiting), limits);
  const Millis hopeless = hopeless_for(world, stall);
  if (stall.absent.empty() && hopeless < patience) return std::nullopt;
  Finding finding = explain(
      world, stall,
      capitalized(fmt::format("{} waited {} in {}", ranks_that(stall.waiting, "has", "have"),
                              describe(stall.waited), stall.where)));
  finding.subject += stall.where;
  finding.ends_job = limits.stall_timeout && hopeless >= *limits.stall_timeout;
  return finding;
}

Finding explain_timeout(const World& world, const ProcessState& process) {
  Stall stall = follow(world, {process.rank}, {});
  std::erase(stall.absent, process.rank);
  // By now the launcher has ended those that waited too.
  std::erase_if(stall.absent, [&](int32_t rank) {
    const bool waited = world.at(rank) != nullptr && awaited_by(*world.at(rank)) != nullptr;
    if (waited) stall.relays.push_back(rank);
    return waited;
  });
  if (!stall.relays.empty()) stall.relays.push_back(process.rank);
  sort_ranks(stall.relays);
  Finding finding = explain(
      world, stall, fmt::format("Rank {} gave up waiting in {}", process.rank, stall.where));
  if (finding.verdict == Verdict::kNetwork) {
    finding.message = fmt::format("Rank {} {}, though every rank had come.", process.rank,
                                  describe(*process.failure));
  }
  return finding;
}

Finding silent_launcher(Millis span) {
  return {.verdict = Verdict::kNetwork,
          .message = fmt::format(
              "The launcher has been silent for {}, and no rank has started here.", describe(span)),
          .fix = kNetworkFix,
          .subject = "launcher"};
}

}  // namespace stoker::watch

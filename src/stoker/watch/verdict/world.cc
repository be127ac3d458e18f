#include "stoker/watch/verdict/world.h"

#include <algorithm>
#include <utility>

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;
using Processes = std::vector<const ProcessState*>;

// After this long without news of a process, its supervisor counts as lost.
constexpr Millis kLost = 5s;
// Times from different supervisors may be this far apart for the same moment.
constexpr Millis kSkew = 2s;

bool is_lost(const ProcessState& process) {
  return process.life != Life::kEnded && process.stale > kLost;
}

Millis joined_ago(const ProcessState* process) { return before_now(*process, process->joined_ago); }
Millis left_ago(const ProcessState* process) { return before_now(*process, process->left_ago); }

// Restarted ranks meet where the old ones did. Whoever joined before a replaced rank left, or left
// before another started or well before it began to join, belongs to an earlier attempt. Those are
// removed, and returned.
Processes take_earlier_attempts(Processes& joined) {
  std::ranges::stable_sort(joined, {}, [](const ProcessState* process) {
    return std::pair(joined_ago(process), is_gone(*process));
  });
  const Millis latest_join = joined_ago(joined.front());
  const Millis latest_start = before_now(*joined.front(), joined.front()->age);
  std::unordered_map<int32_t, const ProcessState*> newest;
  Millis restart = kNever;
  for (const ProcessState* process : joined) {
    const auto [successor, is_first] = newest.emplace(process->rank, process);
    if (!is_first && is_gone(*process)) {
      restart = std::min(restart, std::max(left_ago(process), joined_ago(successor->second) + 1ms));
    }
  }
  const auto is_earlier = [&](const ProcessState* process) {
    if (joined_ago(process) >= restart) return true;
    if (!is_gone(*process)) return false;
    if (left_ago(process) > latest_start) return true;
    return newest[process->rank] != process ||
           (process->role != Role::kJoining && left_ago(process) > latest_join + kSkew);
  };
  Processes earlier;
  std::ranges::copy_if(joined, std::back_inserter(earlier), is_earlier);
  std::erase_if(joined, is_earlier);
  return earlier;
}

bool all_have_ended(const Processes& joined) {
  return std::ranges::all_of(joined, [](auto* process) { return process->life == Life::kEnded; });
}

// How many receives that name this peer and tag the process has finished in one of its groups.
uint64_t taken_by(const ProcessState& process, uint32_t group, int32_t peer, int32_t tag) {
  uint64_t taken = 0;
  for (const MessageCount& count : process.groups[group].messages) {
    if (count.peer == peer && count.tag == tag) taken = count.received;
  }
  const uint64_t open = std::ranges::count_if(process.operations, [&](const Pending& operation) {
    const Call& call = process.calls[operation.call];
    return operation.group == group && operation.tag == tag && call.kind == OpKind::kRecv &&
           call.peer == peer;
  });
  return taken - std::min(taken, open);
}

// The ranks of each attempt, the latest first.
std::vector<Processes> attempts_in(const Snapshot& snapshot, bool with_replaced) {
  std::map<std::pair<std::string_view, int32_t>, Processes> by_place;
  for (const ProcessState& process : snapshot.processes) {
    if (process.role != Role::kOutside && !is_lost(process)) {
      by_place[{process.world, process.world_size}].push_back(&process);
    }
  }
  std::vector<Processes> attempts;
  for (auto& [place, joined] : by_place) {
    do {
      Processes earlier = take_earlier_attempts(joined);
      if (joined.empty()) break;
      attempts.push_back(std::exchange(joined, std::move(earlier)));
    } while (with_replaced && !joined.empty());
  }
  std::ranges::stable_sort(attempts, {}, [](const auto& all) { return joined_ago(all.front()); });
  return attempts;
}

}  // namespace

std::vector<World> World::all_in(const Snapshot& snapshot) {
  const std::vector<Processes> attempts = attempts_in(snapshot, false);
  std::vector<World> worlds;
  worlds.reserve(attempts.size());
  for (const Processes& joined : attempts) worlds.push_back(World(joined, snapshot));
  return worlds;
}

std::vector<World> World::past_in(const Snapshot& snapshot) {
  const std::vector<Processes> attempts = attempts_in(snapshot, true);
  std::vector<World> worlds;
  worlds.reserve(attempts.size());
  for (size_t place = attempts.size(); place-- > 1;) {
    if (all_have_ended(attempts[place])) worlds.push_back(World(attempts[place], snapshot));
  }
  return worlds;
}

World::World(const Processes& joined, const Snapshot& snapshot)
    : ranks_(joined.front()->world_size) {
  for (const ProcessState* process : joined) {
    if (ranks_[process->rank] != nullptr) {
      is_ambiguous_ = true;
      continue;
    }
    ranks_[process->rank] = process;
    if (!process->blind.empty()) continue;
    for (const GroupState& state : process->groups) {
      Group& group = groups_[{state.name, state.backend, state.members}];
      if (group.first == nullptr) group = {&state, state.members.ranks(), {}};
      // torch may give a new group the name of one that was destroyed.
      const bool is_new = group.states.emplace(process->rank, &state).second;
      group.counts_collectives = group.counts_collectives && is_new && state.counts_collectives;
      group.counts_messages = group.counts_messages && is_new && state.counts_messages;
      group_of_[&state] = &group;
    }
  }
  attempt_ = (*std::ranges::min_element(joined, {}, &ProcessState::rank))->id;
  add_outsiders(snapshot);
  std::ranges::copy_if(ranks_, std::back_inserter(seen_), [](auto* rank) { return rank; });
}

// A rank may be a shell that runs several programs in turn, so one that lives counts before any
// that has ended. One that started after all members had ended belongs to the next attempt.
void World::add_outsiders(const Snapshot& snapshot) {
  Millis oldest{};
  Millis over_for = kNever;
  for (const ProcessState* process : ranks_) {
    if (process == nullptr) continue;
    oldest = std::max(oldest, before_now(*process, process->age));
    over_for = std::min(over_for, process->life == Life::kEnded ? left_ago(process) : -1ms);
  }
  const auto merit = [](const ProcessState& process) {
    return std::tuple(process.life != Life::kEnded, process.is_script, -left_ago(&process));
  };
  for (const ProcessState& process : snapshot.processes) {
    if (process.role != Role::kOutside || process.rank < 0 || process.world_size != size() ||
        is_lost(process) || (process.life == Life::kEnded && left_ago(&process) > oldest + kSkew)) {
      continue;
    }
    if (before_now(process, process.age) <= over_for) continue;
    const ProcessState*& place = ranks_[process.rank];
    if (place == nullptr || (place->role == Role::kOutside && merit(process) > merit(*place))) {
      place = &process;
    }
  }
}

const Group& World::group_of(const ProcessState& process, const Pending& operation) const {
  return *group_of_.at(&process.groups[operation.group]);
}

bool World::is_counted(const ProcessState& process, const Pending& operation) const {
  const OpKind kind = process.calls[operation.call].kind;
  if (is_ambiguous_ || kind == OpKind::kStoreWait) return false;
  const Group& group = group_of(process, operation);
  return is_collective(kind) ? group.counts_collectives : group.counts_messages;
}

template <class Counts>
uint64_t World::queued(int32_t rank, const GroupState& state, Counts counts) const {
  const ProcessState& process = *ranks_[rank];
  // The rank's device may have finished the queued operations since it was last asked.
  if (is_gone(process)) return 0;
  return std::ranges::count_if(process.operations, [&](const Pending& operation) {
    return operation.is_queued && &process.groups[operation.group] == &state &&
           counts(process.calls[operation.call], operation.tag);
  });
}

const MissingRanks& World::missing_ranks(const ProcessState& process,
                                         const Pending& operation) const {
  const Call& call = process.calls[operation.call];
  if (call.kind == OpKind::kSend || call.kind == OpKind::kRecv) {
    const auto [entry, is_new] = own_missing_.try_emplace(&operation);
    if (is_new) entry->second = missing_in_message(process, operation);
    return entry->second;
  }
  const Group& group = group_of(process, operation);
  const bool is_root = call.peer == process.rank;
  const auto [entry, is_new] =
      shared_missing_.try_emplace({&group, operation.number, call.kind, call.peer, is_root});
  if (is_new) entry->second = missing_in_collective(group, operation.number, call, is_root);
  return entry->second;
}

MissingRanks World::missing_in_collective(const Group& group, uint64_t number, const Call& call,
                                          bool is_root) const {
  if (call.kind == OpKind::kStoreWait) return {group.members, false};
  MissingRanks missing;
  for (const int32_t rank : group.members) {
    const auto found = group.states.find(rank);
    const auto counts = [](const Call& other, int32_t) { return is_collective(other.kind); };
    if (found == group.states.end() ||
        found->second->collectives <= number + queued(rank, *found->second, counts)) {
      missing.absent.push_back(rank);
    }
  }
  switch (call.kind) {
    case OpKind::kAllReduce:
    case OpKind::kAllGather:
    case OpKind::kReduceScatter:
      missing.needs_all = call.elements > 0;
      break;
    case OpKind::kBarrier:
      missing.needs_all = true;
      break;
    case OpKind::kReduce:
    case OpKind::kGather:
      missing.needs_all = is_root && call.elements > 0;
      break;
    case OpKind::kBroadcast:
    case OpKind::kScatter:
      if (call.elements > 0 && std::ranges::count(missing.absent, call.peer) > 0) {
        missing = {{call.peer}, true};
      }
      break;
    default:
      break;
  }
  return missing;
}

// A receive from anyone, or with any tag, is not traced to its message. So it counts as whatever
// lets the operation end.
MissingRanks World::missing_in_message(const ProcessState& process,
                                       const Pending& operation) const {
  const Group& group = group_of(process, operation);
  const Call& call = process.calls[operation.call];
  const bool sends = call.kind == OpKind::kSend;
  const bool is_wildcard = call.peer < 0 || operation.tag == kAnyTag;
  const auto answers = [&](int32_t peer, int32_t tag) {
    return (tag == operation.tag || (sends ? tag : operation.tag) == kAnyTag) &&
           (peer == process.rank || (sends && peer < 0));
  };

  MissingRanks missing;
  uint64_t posted = 0;
  uint64_t waiting = 0;
  for (const int32_t peer : call.peer < 0 ? group.members : std::vector{call.peer}) {
    if (call.peer >= 0 || peer != process.rank) missing.absent.push_back(peer);
    const auto found = group.states.find(peer);
    if (found == group.states.end()) continue;
    for (const MessageCount& count : found->second->messages) {
      if (!answers(count.peer, count.tag)) continue;
      const uint64_t taken = is_wildcard ? taken_by(process, operation.group, peer, count.tag) : 0;
      posted += sends ? count.received : count.sent - std::min(count.sent, taken);
    }
    waiting += queued(peer, *found->second, [&](const Call& other, int32_t tag) {
      return other.kind == (sends ? OpKind::kRecv : OpKind::kSend) && answers(other.peer, tag);
    });
  }
  if (posted > operation.number + waiting) return {};
  // MPI and NCCL may buffer a send, and then it needs nobody.
  missing.needs_all = !sends && call.peer >= 0;
  return missing;
}

}  // namespace stoker::watch

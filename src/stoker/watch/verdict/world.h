// A snapshot sorted into the worlds of torch.distributed, and what their ranks wait for.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// Whether the process can never post another operation.
inline bool is_gone(const ProcessState& process) {
  return process.role == Role::kLeft || process.life >= Life::kFinalizing;
}

// Converts a duration that ends when `process` was seen into one that ends now.
inline Millis before_now(const ProcessState& process, Millis span) { return span + process.stale; }

// The ranks that an operation still lacks.
struct MissingRanks {
  // The ranks that have not posted their part, or of which that is unknown.
  std::vector<int32_t> absent;
  // Whether the operation needs each of them in order to end. Otherwise any one of them may be
  // enough.
  bool needs_all = false;
};

struct Group {
  const GroupState* first = nullptr;
  std::vector<int32_t> members;
  // The group as each member that has used it sees it, by rank.
  std::unordered_map<int32_t, const GroupState*> states;
  bool counts_collectives = true;
  bool counts_messages = true;
};

// The ranks of one attempt at a job. It points into the snapshot. One thread at a time may call it.
class World {
 public:
  // The snapshot's worlds, the latest first. Ranks that a restart has replaced are in none.
  static std::vector<World> all_in(const Snapshot& snapshot);
  // The worlds that have ended and been followed by another, the oldest first, whether or not a
  // restart has replaced their ranks.
  static std::vector<World> past_in(const Snapshot& snapshot);

  int32_t size() const { return static_cast<int32_t>(ranks_.size()); }
  // The process of that rank, which may never have joined. Null if nothing is known of it.
  const ProcessState* at(int32_t rank) const { return ranks_[rank]; }
  // Whether the calls of that rank are known.
  bool is_watched(int32_t rank) const {
    return ranks_[rank] != nullptr && ranks_[rank]->blind.empty();
  }
  const std::vector<const ProcessState*>& seen() const { return seen_; }
  // Two processes claim one rank, so these may be two jobs. Nothing can be proved then.
  bool is_ambiguous() const { return is_ambiguous_; }
  ProcessId attempt() const { return attempt_; }

  using GroupKey = std::tuple<std::string, std::string, RankList>;
  const std::map<GroupKey, Group>& groups() const { return groups_; }
  const Group& group_of(const ProcessState& process, const Pending& operation) const;

  // The ranks that the operation waits for. The ranks in one collective mostly get the same object.
  const MissingRanks& missing_ranks(const ProcessState& process, const Pending& operation) const;
  // Whether missing_ranks() is certain for the operation.
  bool is_counted(const ProcessState& process, const Pending& operation) const;

 private:
  World(const std::vector<const ProcessState*>& joined, const Snapshot& snapshot);

  void add_outsiders(const Snapshot& snapshot);
  MissingRanks missing_in_collective(const Group& group, uint64_t number, const Call& call,
                                     bool is_root) const;
  MissingRanks missing_in_message(const ProcessState& process, const Pending& operation) const;
  // How many of the group's operations that `counts` accepts wait behind another on a stream.
  template <class Counts>
  uint64_t queued(int32_t rank, const GroupState& state, Counts counts) const;

  std::vector<const ProcessState*> ranks_;
  std::vector<const ProcessState*> seen_;
  bool is_ambiguous_ = false;
  ProcessId attempt_;
  std::map<GroupKey, Group> groups_;
  std::unordered_map<const GroupState*, const Group*> group_of_;
  mutable std::map<std::tuple<const Group*, uint64_t, OpKind, int32_t, bool>, MissingRanks>
      shared_missing_;
  mutable std::unordered_map<const Pending*, MissingRanks> own_missing_;
};

}  // namespace stoker::watch

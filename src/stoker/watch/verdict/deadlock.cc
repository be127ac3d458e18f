// Ranks wait for each other in a cycle.
//
// They were seen at different moments, which does no harm: the first of a cycle to be released
// would need a post from another that is still waiting.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "stoker/watch/verdict/findings.h"
#include "stoker/watch/verdict/phrases.h"

namespace stoker::watch {
namespace {

// Things that can go on once all, or any, of some others can.
class WaitGraph {
 public:
  size_t add() {
    nodes_.emplace_back();
    return nodes_.size() - 1;
  }

  // With no inputs, or without this call, a node is free.
  void wait_for(size_t node, std::vector<size_t> inputs, bool needs_all) {
    nodes_[node].missing = needs_all ? inputs.size() : std::min<size_t>(inputs.size(), 1);
    for (const size_t input : inputs) nodes_[input].dependants.push_back(node);
    nodes_[node].inputs = std::move(inputs);
  }

  // Which nodes can never go on and hold up a cycle, rather than merely wait for one.
  std::vector<bool> cycles() {
    release();
    std::vector<bool> holds(nodes_.size());
    std::vector<size_t> held(nodes_.size());
    std::vector<size_t> leaves;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (!is_stuck(node)) continue;
      holds[node] = true;
      held[node] = std::ranges::count_if(nodes_[node].dependants,
                                         [&](size_t other) { return is_stuck(other); });
      if (held[node] == 0) leaves.push_back(node);
    }
    while (!leaves.empty()) {
      const size_t leaf = leaves.back();
      leaves.pop_back();
      holds[leaf] = false;
      for (const size_t input : nodes_[leaf].inputs) {
        if (is_stuck(input) && --held[input] == 0) leaves.push_back(input);
      }
    }
    return holds;
  }

 private:
  struct Node {
    std::vector<size_t> inputs;
    std::vector<size_t> dependants;
    size_t missing = 0;
  };

  bool is_stuck(size_t node) const { return nodes_[node].missing > 0; }

  void release() {
    std::vector<size_t> freed;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (!is_stuck(node)) freed.push_back(node);
    }
    while (!freed.empty()) {
      const size_t node = freed.back();
      freed.pop_back();
      for (const size_t dependant : nodes_[node].dependants) {
        if (is_stuck(dependant) && --nodes_[dependant].missing == 0) freed.push_back(dependant);
      }
    }
  }

  std::vector<Node> nodes_;
};

// A rank's host and its device's stream wait apart. To begin a device's operation it needs both.
class RankWaits {
 public:
  RankWaits(const World& world, const Limits& limits) : world_(world), limits_(limits) {
    for (int32_t rank = 0; rank < world.size(); ++rank) {
      for (int part = 0; part < 3; ++part) graph_.add();
      graph_.wait_for(both(rank), {host(rank), stream(rank)}, true);
    }
    for (const ProcessState* process : world.seen()) {
      if (has_settled(*process, limits) && process->knows_threads) add_waits(*process);
    }
  }

  std::vector<int32_t> ranks_in_cycles() {
    const std::vector<bool> holds = graph_.cycles();
    std::vector<int32_t> ranks;
    for (int32_t rank = 0; rank < world_.size(); ++rank) {
      if (holds[host(rank)] || holds[stream(rank)]) ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  static size_t host(int32_t rank) { return 3 * static_cast<size_t>(rank); }
  static size_t stream(int32_t rank) { return host(rank) + 1; }
  static size_t both(int32_t rank) { return host(rank) + 2; }

  void add_waits(const ProcessState& process) {
    const bool unseen = waits_natively(process, limits_);
    const auto is_unseen = [&](const Pending& operation) {
      return unseen && operation.wait == Wait::kNone &&
             is_collective(process.calls[operation.call].kind);
    };
    bool may_go_on = !process.free_threads.empty() ||
                     (process.waits_unseen && std::ranges::none_of(process.operations, is_unseen));
    std::vector<size_t> waits;
    std::map<uint64_t, std::vector<size_t>> by_thread;
    for (const Pending& operation : process.operations) {
      if (operation.wait == Wait::kTimed) may_go_on = true;
      if (operation.wait == Wait::kFailed) continue;
      if (is_unseen(operation)) waits.push_back(node_of(process, operation));
      if (operation.wait == Wait::kBlocking) {
        by_thread[operation.waiter].push_back(node_of(process, operation));
      }
      if (operation.wait == Wait::kStream && !process.activity.holds_gil) {
        graph_.wait_for(stream(process.rank), {node_of(process, operation)}, true);
      }
    }
    // A thread needs all that it waits for, and the host goes on once any thread does.
    for (auto& [thread, operations] : by_thread) {
      waits.push_back(graph_.add());
      graph_.wait_for(waits.back(), std::move(operations), true);
    }
    if (!may_go_on) graph_.wait_for(host(process.rank), std::move(waits), false);
  }

  size_t node_of(const ProcessState& process, const Pending& operation) {
    if (!world_.is_counted(process, operation)) return graph_.add();
    const MissingRanks& missing = world_.missing_ranks(process, operation);
    // The rank may be in the middle of a long transfer with the ranks that have posted their part.
    if (!missing.needs_all && process.activity.silent_for < limits_.settle) return graph_.add();
    const auto [entry, is_new] = nodes_.try_emplace(&missing);
    if (is_new) {
      const bool on_device = process.groups[operation.group].on_device;
      std::vector<size_t> inputs;
      inputs.reserve(missing.absent.size());
      for (const int32_t rank : missing.absent) inputs.push_back(poster(rank, on_device));
      entry->second = graph_.add();
      graph_.wait_for(entry->second, std::move(inputs), missing.needs_all);
    }
    return entry->second;
  }

  // What must go on for the rank to begin its part, which its host may have queued already.
  size_t poster(int32_t rank, bool on_device) const {
    if (!on_device) return host(rank);
    const ProcessState* process = world_.at(rank);
    const bool has_queue =
        process != nullptr && std::ranges::any_of(process->operations, &Pending::is_queued);
    return has_queue ? stream(rank) : both(rank);
  }

  const World& world_;
  const Limits& limits_;
  WaitGraph graph_;
  std::unordered_map<const MissingRanks*, size_t> nodes_;
};

// Tells of a message that the awaited rank has sent with another tag. Empty if there is none.
std::string unreceived(const World& world, const ProcessState& process, const Pending& operation) {
  const Call& call = process.calls[operation.call];
  const auto& states = world.group_of(process, operation).states;
  if (call.kind != OpKind::kRecv || !states.contains(call.peer) || operation.tag == kAnyTag)
    return {};
  for (const MessageCount& theirs : states.at(call.peer)->messages) {
    uint64_t received = 0;
    for (const MessageCount& own : process.groups[operation.group].messages) {
      const bool fits =
          (own.peer == call.peer || own.peer < 0) && (own.tag == theirs.tag || own.tag == kAnyTag);
      if (fits) received += own.received;
    }
    if (theirs.peer != process.rank || theirs.sent <= received) continue;
    return fmt::format("Rank {} waits for tag {}, and rank {} has sent it a message with tag {}.\n",
                       process.rank, operation.tag, call.peer, theirs.tag);
  }
  return {};
}

std::string how_to_uncross(bool all_send, bool is_mpi) {
  if (all_send) {
    return fmt::format(
        "Every rank sends before it receives, which works only while the backend buffers the\n"
        "message. Post both at once with {}, or let every other rank\n"
        "receive first. A longer timeout will not help.",
        is_mpi ? "comm.Sendrecv or comm.sendrecv" : "dist.batch_isend_irecv");
  }
  return fmt::format(
      "Each waits for a call that another would make only afterwards. Make that call first,\n"
      "across groups too, or post them all with {} and wait afterwards.\n"
      "A longer timeout will not help.",
      is_mpi ? "Isend, Irecv and Iallreduce" : "async_op=True, isend and irecv");
}

}  // namespace

std::optional<Finding> find_deadlock(const World& world, const Limits& limits) {
  constexpr size_t kMostTold = 3;
  std::vector<int32_t> ranks = RankWaits(world, limits).ranks_in_cycles();
  if (ranks.empty()) return std::nullopt;

  std::vector<std::string> told;
  std::string tags;
  bool all_send = true;
  for (const int32_t rank : ranks) {
    const ProcessState& process = *world.at(rank);
    const Pending* operation = awaited_by(process);
    if (operation == nullptr) continue;
    const Call& call = process.calls[operation->call];
    if (tags.empty()) tags = unreceived(world, process, *operation);
    all_send = all_send && call.kind == OpKind::kSend;
    if (told.size() < kMostTold) told.push_back(fmt::format("{} in {}", rank, describe(call)));
  }
  Finding finding = finding_in(world, Verdict::kDeadlock, std::move(ranks));
  finding.is_proof = true;
  finding.message = capitalized(fmt::format(
      "{}: rank {}{}.",
      ranks_that(finding.culprits, "waits for itself", "wait for each other in a cycle"),
      fmt::join(told, ", rank "), finding.culprits.size() > kMostTold ? ", ..." : ""));
  finding.fix = tags + how_to_uncross(all_send, world.seen().front()->framework == "mpi4py");
  return finding;
}

}  // namespace stoker::watch

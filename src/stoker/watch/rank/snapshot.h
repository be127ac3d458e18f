// What is known of a job's processes, as plain values. Verdicts read nothing else.
//
// Each process is seen whole at one moment, but different processes at different moments, and hosts
// share no clock. So every time is a duration, counted back from the moment at which its process
// was seen.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/watch/rank/rank_list.h"

namespace stoker::watch {

using Millis = std::chrono::milliseconds;
// Longer ago than anything, yet safe to add to.
constexpr Millis kNever{int64_t{1} << 50};

enum class OpKind : uint8_t {
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kBarrier,
  kMonitoredBarrier,
  kNewGroup,
  kSend,
  kRecv,
  kStoreWait,
};

// torch's name for it, such as "all_reduce".
std::string_view name_of(OpKind kind);
std::optional<OpKind> op_named(std::string_view name);
// Whether every member of the group must call it, in the same order.
constexpr bool is_collective(OpKind kind) { return kind <= OpKind::kNewGroup; }

// An operation's arguments. A negative number or an empty dtype is one that need not agree.
struct Call {
  OpKind kind = OpKind::kBarrier;
  int64_t elements = -1;
  std::string dtype{};
  int32_t peer = -1;  // the root or the other end, as a rank of the world
  int32_t reduce_op = -1;
  std::string site{};  // the user's file and line

  auto operator<=>(const Call&) const = default;
};

// The messages that a rank has posted for one peer and tag. Peer -1 counts receives from anyone.
struct MessageCount {
  int32_t peer = -1;
  int32_t tag = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
};

// A rank's view of one backend of one process group.
struct GroupState {
  std::string name{};
  std::string backend{};
  RankList members{};
  // Its operations wait on a device's stream, and the host goes on.
  bool on_device = false;
  // These are false once some collectives, or some messages, may have gone uncounted.
  bool counts_collectives = true;
  bool counts_messages = true;

  uint64_t collectives = 0;
  // The latest collectives, oldest first, as places in the process's `calls`.
  std::vector<uint32_t> history{};
  std::vector<MessageCount> messages{};
};

enum class Wait : uint8_t {
  kNone,
  kBlocking,  // a thread waits for it
  kTimed,     // a thread waits for it, but with a timeout
  kStream,    // the device's stream waits for it
  kFailed,
};

// An operation that has been posted, and has not ended or has failed.
struct Pending {
  uint32_t group = 0;  // a place in the process's `groups`
  uint32_t call = 0;   // and in its `calls`
  // The operation's number, from 0, among the group's collectives or among the messages of that
  // peer, tag and direction.
  uint64_t number = 0;
  int32_t tag = 0;
  Wait wait = Wait::kNone;
  bool by_main_thread = false;
  // The operation waits behind another on the device's stream, so it has not begun.
  bool is_queued = false;
};

struct ProcessId {
  uint64_t supervisor = 0;
  int32_t pid = 0;

  auto operator<=>(const ProcessId&) const = default;
};

// A process's part in torch.distributed.
enum class Role : uint8_t { kOutside, kJoining, kMember, kLeft };

enum class Life : uint8_t {
  kRunning,
  kExiting,     // the script is over, but threads and exit handlers may still communicate
  kFinalizing,  // those are over too
  kEnded,
};

struct ThreadStack {
  std::string thread{};
  std::vector<std::string> frames{};  // "file:line in function", innermost last
};

// Why a process failed, as far as is known.
struct Failure {
  Millis ago{};
  std::optional<int32_t> code{};
  int32_t signal = 0;
  std::string exception{};
  std::string site{};
  bool in_communication = false;
  // It came after Stoker or the user had asked the job to end.
  bool was_ordered = false;
};

// What a process and its descendants have been doing.
struct Activity {
  Millis idle_for{};            // neither computing nor moving bytes
  Millis asleep_for{};          // the process itself has been asleep
  Millis silent_for{};          // moving no more than a heartbeat's bytes
  Millis unsaved_for = kNever;  // writing no file and sending no bulk
  bool is_stopped = false;
  bool holds_gil = false;
  std::string kernel_wait{};
};

struct ProcessState {
  ProcessId id{};
  std::string host{};
  Millis stale{};  // since it was seen
  Millis age{};    // since it started

  // While the role is kOutside, the rank and the world size are what the launcher's variables say,
  // or -1 and 0.
  int32_t rank = -1;
  int32_t world_size = 0;
  Role role = Role::kOutside;
  std::string world{};  // equal for processes that meet at the same place
  std::string join_site{};
  Millis joined_ago{};  // since it began to join
  Millis left_ago{};    // since it left the world, or its script ended
  Life life = Life::kRunning;
  std::optional<Failure> failure{};
  // Whether it is a rank or the command's own script, and not some helper of theirs.
  bool is_script = false;
  std::string framework{};  // "lightning", "accelerate" or none

  // Why the process's operations are not known, or empty if they are. A process with unknown
  // operations is called blind, and takes part in no proof.
  std::string blind{};
  std::vector<Call> calls{};
  std::vector<GroupState> groups{};
  std::vector<Pending> operations{};
  std::optional<uint32_t> last_call{};
  Millis quiet_for{};  // since the calls, groups or operations changed

  // Whether `free_threads` and `waits_unseen` were found after the last change.
  bool knows_threads = false;
  // Threads that are in no wait and might yet communicate.
  std::vector<std::string> free_threads{};
  // A thread stands in torch's native code, where it may wait for any of the operations unseen.
  bool waits_unseen = false;

  Activity activity{};
  Millis exiting_for{};
  std::vector<std::string> exit_holders{};
  std::vector<ThreadStack> stacks{};
  // Text that other features, such as the profile, pass to the supervisor that judges, by name.
  std::map<std::string, std::string> notes{};
};

struct Snapshot {
  // Adds another supervisor's processes, which were seen `delay` longer ago than they say.
  void merge(Snapshot other, Millis delay = {});

  std::vector<ProcessState> processes{};
  // Some supervisor's command has ended with a status other than 0.
  bool has_failed = false;
  // For how long a launcher has been silent without starting any rank.
  Millis launcher_silent_for{};
};

}  // namespace stoker::watch

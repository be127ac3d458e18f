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
  kScan,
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

// A tag that a receive gives to take a message with any tag.
constexpr int32_t kAnyTag = -1;

// A `for` or `while` statement in the job's Python.
struct Loop {
  std::string site{};
  bool is_users = false;
  // It has a `break`, a `return` or a condition, by which one rank can leave it before the others.
  bool can_be_left = false;

  auto operator<=>(const Loop&) const = default;
};

// What a call is for, where its stack shows that.
enum class Purpose : uint8_t {
  kOther,
  kGradients,    // DDP's reduction in a backward pass
  kBuffers,      // DDP's broadcast in a forward pass
  kLoggedValue,  // Lightning's sync_dist. The call's label is the key
  kSetElement,   // a round of a loop over a set. The call's label is the element
};

// What a call's stack tells, beyond the user's line.
struct Origin {
  // The library's function that explains the call, such as "Trainer.log_dir". Empty if the user has
  // called torch.distributed.
  std::string through{};
  std::string guard{};  // the site of a condition on the rank, if the call stands under one
  Purpose purpose = Purpose::kOther;
  std::vector<Loop> loops{};  // around the call, the outermost first

  auto operator<=>(const Origin&) const = default;
};

// An operation's arguments. A negative number or an empty dtype is one that need not agree.
struct Call {
  OpKind kind = OpKind::kBarrier;
  int64_t elements = -1;
  std::string dtype{};
  int32_t peer = -1;  // the root or the other end, as a rank of the world
  int32_t reduce_op = -1;
  std::string site{};  // the user's file and line
  Origin origin{};
  std::string label{};  // see Purpose

  auto operator<=>(const Call&) const = default;
};

// The messages that a rank has posted for one peer and tag. Peer -1 counts receives from anyone,
// and kAnyTag those with any tag.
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
  // False if nothing tells when the device has finished an operation. The latest ones are then
  // listed as pending, whether they are or not: see drop_unproved_waits().
  bool sees_ends = true;

  uint64_t collectives = 0;
  // The latest collectives, oldest first, as places in the process's `calls`.
  std::vector<uint32_t> history{};
  std::vector<MessageCount> messages{};
  // For each of `history`, how many backward passes the process had begun by then.
  std::vector<uint32_t> backwards{};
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
  uint64_t waiter = 0;  // the thread that waits for it, which may wait for others too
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

// The batches that a process has fetched at one place in its code.
struct Fetching {
  std::string site{};
  std::vector<Loop> loops{};
  uint64_t batches = 0;
  uint64_t longest_pass = 0;
  bool is_pass_complete = false;  // whether the latest pass has given its last batch
};

// A worker process of a data loader.
struct LoaderWorker {
  int32_t pid = 0;
  bool was_forked = false;
  std::string thread_at_fork{};  // another thread of the trainer that ran then, with its line
  Activity activity{};
  std::vector<std::string> frames{};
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
  std::string framework{};  // "lightning", "transformers", "accelerate", "mpi4py" or none

  // Why the process's operations are not known, or empty if they are. A process with unknown
  // operations is called blind, and takes part in no proof.
  std::string blind{};
  std::vector<Call> calls{};
  std::vector<GroupState> groups{};
  std::vector<Pending> operations{};
  std::optional<uint32_t> last_call{};
  Millis quiet_for{};  // since the calls, groups or operations changed

  // What else of the process Stoker cannot see, as sentences.
  std::vector<std::string> unseen{};

  // The sites and loops of all its calls so far, and their labels. Sorted.
  std::vector<std::string> visited{};
  std::vector<Fetching> fetching{};  // the latest last
  uint32_t backwards = 0;            // passes that it has begun
  bool was_unsynced = false;         // whether the latest was under DDP's no_sync()
  uint32_t groups_made = 0;          // calls of new_group, as a member or not

  // Set while the main thread waits for a loader's workers. Only then are `workers` listed.
  std::optional<Millis> loading_for{};
  std::vector<LoaderWorker> workers{};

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

// Why a rank that has no agent is blind. It may be a shell, whose Python then has the same rank.
constexpr std::string_view kNoAgent = "it runs no Python that Stoker can enter";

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

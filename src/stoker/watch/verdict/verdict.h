// What is wrong with a job, as pure functions of a snapshot.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

enum class Verdict : uint8_t {
  kNone,
  kMismatch,
  kDeadlock,
  kLeftEarly,
  kRankDied,
  kNeverJoined,
  kStalled,
  kNetwork,
  kExitHang,
};

// Such as "left_early".
std::string_view name_of(Verdict verdict);

struct Limits {
  // A wait counts once it has lasted this long. A send that MPI buffers is over by then.
  Millis settle{1500};
  Millis stall_warning{30'000};
  Millis exit_warning{10'000};
  std::optional<Millis> stall_timeout{};
  std::optional<Millis> exit_timeout{};
  bool warn_only = false;
};

struct Finding {
  Verdict verdict = Verdict::kNone;
  bool is_proof = false;
  std::vector<int32_t> culprits{};
  std::string message{};  // one sentence
  std::string fix{};      // lines, with the job's own text made printable
  // A stack that the report shows in place of the first culprit's.
  ThreadStack stack{};
  // The processes that the report shows, and that are ended if the finding ends the job.
  std::vector<ProcessId> processes{};
  // Names the attempt at the job that the finding is about. Ranks that a launcher restarts belong
  // to another attempt.
  ProcessId attempt{};
  // A later finding with the same subject tells the user nothing new, and is not reported.
  std::string subject{};
  // Set if the finding is a proof, or if one of the user's limits has passed.
  bool ends_job = false;
};

// Removes the operations that are listed as pending only because nothing tells of their end. It
// keeps those that cannot have ended, since a rank that they need has not posted its part. Call it
// on a whole job's snapshot, before any function below.
void drop_unproved_waits(Snapshot& snapshot);

// Collectives that have returned, but probably with wrong results.
std::vector<Finding> suspicions(const Snapshot& snapshot);

// What stands in the way of the job now, the gravest first.
std::vector<Finding> judge(const Snapshot& snapshot, const Limits& limits);

// Why the job's latest attempt failed, if it did. Call it once that attempt is over.
std::optional<Finding> first_cause(const Snapshot& snapshot, const Limits& limits);

// Why each attempt before the latest failed, the oldest first.
std::vector<Finding> earlier_causes(const Snapshot& snapshot, const Limits& limits);

// The latest attempt's name, as in Finding.
std::optional<ProcessId> latest_attempt(const Snapshot& snapshot);

// Ranks that may be saving their work. Nobody is ended before they are done, since the launcher
// would then kill them.
std::vector<int32_t> still_saving(const Finding& finding, const Snapshot& snapshot,
                                  const Limits& limits);

}  // namespace stoker::watch

// The verdicts of verdict.h, one world at a time.
#pragma once

#include <optional>

#include "stoker/watch/verdict/verdict.h"
#include "stoker/watch/verdict/world.h"

namespace stoker::watch {

// A trickle of writes may be a slow checkpoint, but a logger keeps one up for ever. So it counts as
// progress for this many times the limit.
constexpr int kTrickleLasts = 10;

// Finds ranks that disagree on a collective. Unless `is_over`, it waits a little for ranks that
// could still decide the majority.
std::optional<Finding> find_mismatch(const World& world, const Limits& limits, bool is_over);
// Finds a collective whose ranks agree on its arguments but mean different values by them. The
// finding is only a warning.
std::optional<Finding> find_crossed_labels(const World& world);
// Finds ranks that wait for others to call new_group. It explains a deadlock or a stall.
std::optional<Finding> find_skipped_group(const World& world);
// Finds those of `processes` that have long waited for their loader's workers. The finding is only
// a warning, and concerns all of `processes`.
std::optional<Finding> find_loader_stall(const std::vector<const ProcessState*>& processes,
                                         const Limits& limits);
std::optional<Finding> find_deadlock(const World& world, const Limits& limits);
// Finds a rank that waits for one that is gone.
std::optional<Finding> find_departure(const World& world, const Limits& limits);
// Finds the failure that caused the other ranks' failures.
std::optional<Finding> find_first_failure(const World& world);
// Finds ranks that have waited long with no proof of a hang. The finding is only a warning.
std::optional<Finding> find_stall(const World& world, const Limits& limits);
// Why `process` gave up an operation while all ranks lived.
Finding explain_timeout(const World& world, const ProcessState& process);
Finding silent_launcher(Millis span);
// Returns a finding for each process that hangs as it exits. `worlds` are the snapshot's.
std::vector<Finding> find_exit_hangs(const Snapshot& snapshot, const std::vector<World>& worlds,
                                     const Limits& limits);

// A finding about all of the world. It sorts the culprits.
Finding finding_in(const World& world, Verdict verdict, std::vector<int32_t> culprits);
void sort_ranks(std::vector<int32_t>& ranks);

// The operation that the process seems to wait for, or null.
const Pending* awaited_by(const ProcessState& process);
// Whether the process's operations have stayed the same for long enough to rest a proof on.
bool has_settled(const ProcessState& process, const Limits& limits);
// Whether a thread of the process waits, in torch's native code, for one of its operations.
bool waits_natively(const ProcessState& process, const Limits& limits);

}  // namespace stoker::watch

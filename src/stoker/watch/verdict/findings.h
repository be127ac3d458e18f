// The verdicts of verdict.h, one world at a time.
#pragma once

#include <optional>

#include "stoker/watch/verdict/verdict.h"
#include "stoker/watch/verdict/world.h"

namespace stoker::watch {

// A trickle of writes may be a slow checkpoint, but a logger keeps one up for ever. So it counts as
// progress for this many times the limit.
constexpr int kTrickleLasts = 10;

// Unless `is_over`, it waits a little for ranks that could still decide the majority.
std::optional<Finding> find_mismatch(const World& world, const Limits& limits, bool is_over);
std::optional<Finding> find_deadlock(const World& world, const Limits& limits);
// A rank waits for one that is gone.
std::optional<Finding> find_departure(const World& world, const Limits& limits);
// What the ranks that have failed go back to.
std::optional<Finding> find_first_failure(const World& world);
// Only a warning.
std::optional<Finding> find_stall(const World& world, const Limits& limits);
// Why `process` gave up an operation while all ranks lived.
Finding explain_timeout(const World& world, const ProcessState& process);
Finding silent_launcher(Millis span);
// One for each process. `worlds` are the snapshot's.
std::vector<Finding> find_exit_hangs(const Snapshot& snapshot, const std::vector<World>& worlds,
                                     const Limits& limits);

// A finding about all of the world. It sorts the culprits.
Finding finding_in(const World& world, Verdict verdict, std::vector<int32_t> culprits);
void sort_ranks(std::vector<int32_t>& ranks);

// The operation that it seems to wait for, or null.
const Pending* awaited_by(const ProcessState& process);
// Whether its operations have stood long enough to rest a proof on.
bool has_settled(const ProcessState& process, const Limits& limits);
// Whether a thread of it waits, in torch's native code, for one of its operations.
bool waits_natively(const ProcessState& process, const Limits& limits);

}  // namespace stoker::watch

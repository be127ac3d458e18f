// How a job's command is started, so that each of its Pythons reports to the supervisor.
#pragma once

#include <span>
#include <string>

#include "stoker/os/child.h"
#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::watch {

// `address` is where the supervisor listens, or empty if it does not watch. Throws IoError.
ChildOptions job_start(const RunOptions& options, const std::string& address);

// Whether the command is a launcher whose ranks on this host will all be its descendants.
bool starts_ranks(std::span<const std::string> command);

// Whether the command contains a `stoker run` of its own, to which its ranks will report instead.
bool has_own_supervisor(std::span<const std::string> command);

}  // namespace stoker::watch

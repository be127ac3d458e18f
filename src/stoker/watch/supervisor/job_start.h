// How a job's command is started, so that each of its Pythons reports to the supervisor.
#pragma once

#include <string>

#include "stoker/os/child.h"
#include "stoker/watch/supervisor/supervisor.h"

namespace stoker {

// `address` is where the supervisor listens, or empty if it does not watch. Throws IoError.
ChildOptions job_start(const RunOptions& options, const std::string& address);

}  // namespace stoker

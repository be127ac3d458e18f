// Around mpirun or srun, the ranks on other hosts are not our descendants, and need supervisors of
// their own. These are pure functions, but for reading the launcher's host file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "stoker/base/environment.h"
#include "stoker/watch/verdict/verdict.h"

namespace stoker::watch::hosts {

// Whether it is a launcher that will itself start ranks on other hosts.
bool reaches_other_hosts(std::span<const std::string> command, const Lookup& variable);

// Where each of that launcher's programs begins. One that cannot be told for sure is left out.
std::vector<size_t> program_places(std::span<const std::string> command);

// The command with each of those programs under `stoker run`, except on the host `here` and where
// neither `executable` nor a stoker on PATH works. They get `limits` because a host that cannot
// reach the coordinator is judged by its own supervisor.
std::vector<std::string> with_supervisors(std::span<const std::string> command,
                                          const std::string& executable, const std::string& here,
                                          const Limits& limits);

}  // namespace stoker::watch::hosts

// Around mpirun or srun, the ranks on other hosts are not our descendants, and need supervisors of
// their own. These are pure functions, but for reading the launcher's host file and looking for
// programs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "stoker/base/environment.h"
#include "stoker/watch/verdict/verdict.h"

namespace stoker::watch::hosts {

// Whether the command is a launcher that will itself start ranks on other hosts.
bool reaches_other_hosts(std::span<const std::string> command, const Lookup& variable);

// The index in `command` at which each of the launcher's programs begins. A program whose start
// cannot be told for sure is left out.
std::vector<size_t> program_places(std::span<const std::string> command);

// Returns the command with each of the launcher's programs put under `stoker run`. A program runs
// as it is where mpirun starts it on the host `here`, and on a host where neither `executable` nor
// a stoker on PATH works. The new supervisors get `limits`, because a host that cannot reach the
// coordinator is judged by its own supervisor.
std::vector<std::string> with_supervisors(std::span<const std::string> command,
                                          const std::string& executable, const std::string& here,
                                          const Limits& limits);

}  // namespace stoker::watch::hosts

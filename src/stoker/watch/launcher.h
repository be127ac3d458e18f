// What launchers tell the processes that they start.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "stoker/os/cpu_rules.h"
#include "stoker/watch/rank/rank_list.h"

namespace stoker {

// By the innermost launcher's variables.
std::optional<Place> launcher_place(const Lookup& variable);

// Equal for all ranks of one launch, and for no other launch on the host. Empty if the process is
// not one of several ranks.
std::string launch_name(const Lookup& variable);

// Whether mpirun or srun joins this process's output to that of the other hosts' ranks.
bool output_is_gathered(const Lookup& variable);

// Whether all the ranks that this command starts on this host will be its descendants.
bool starts_ranks(std::span<const std::string> command);

// Whether the command has a `stoker run` of its own, to which its ranks will report instead.
bool has_own_supervisor(std::span<const std::string> command);

}  // namespace stoker

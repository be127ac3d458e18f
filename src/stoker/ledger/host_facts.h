// The part of a run's set-up that needs no Python to find.
#pragma once

#include <span>
#include <string>

#include "stoker/ledger/record.h"

namespace stoker::ledger {

// Stoker's version, the system, the CPU, the variables that can change a result, the command, and
// the script's SHA-256 and git commit. What cannot be read is left out. They are not sealed yet.
Facts host_facts(std::span<const std::string> command, const std::string& script);

// The command as a shell would take it.
std::string describe_command(std::span<const std::string> command);

// HEAD of the repository that holds `folder`, or nothing. Starts no process.
std::string git_commit(const std::string& folder);

}  // namespace stoker::ledger

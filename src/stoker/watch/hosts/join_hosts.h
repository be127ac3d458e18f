#pragma once

#include <string_view>

#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::watch::hosts {

// If the job spans hosts, changes `options` so that it is watched as a whole, or says why it cannot
// be. Call it once all else is set. `coordinator` is the user's HOST[:PORT], or empty.
// Throws UsageError if that is malformed.
void join_hosts(RunOptions& options, std::string_view coordinator);

}  // namespace stoker::watch::hosts

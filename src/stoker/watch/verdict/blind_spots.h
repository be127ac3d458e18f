#pragma once

#include <string>
#include <vector>

#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// What Stoker cannot see of the job, as sentences. A rank that may still be starting is named only
// once it has had `patience` to do so.
std::vector<std::string> blind_spots(const Snapshot& snapshot, Millis patience);

}  // namespace stoker::watch

// The supervisor's side of `stoker run --feed`.
#pragma once

#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::profile {

// Makes each process of the job call stoker.feed(), and the last report tell of its loaders.
void add_feed(watch::RunOptions& options);

// The text and JSON that --feed adds to the last report. Each process has left a note "feed": a
// JSON array with an object for each loader that mattered. The text tells of each loader once, on
// the rank that waited most for it.
watch::Appendix report_feed(const watch::Snapshot& snapshot);

}  // namespace stoker::profile

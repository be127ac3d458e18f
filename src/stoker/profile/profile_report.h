// The supervisor's side of `stoker run --profile`.
#pragma once

#include <string>

#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::profile {

// Makes the job profile itself, and the last report tell the result. The timeline goes to
// `trace_path`.
void add_profile(watch::RunOptions& options, const std::string& trace_path);

// The text and JSON that the profile adds to the last report. It also writes the timeline, or says
// why it could not.
watch::Appendix report_profile(const watch::Snapshot& snapshot, const std::string& trace_path);

}  // namespace stoker::profile

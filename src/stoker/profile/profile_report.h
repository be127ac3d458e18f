// The supervisor's side of `stoker run --profile`.
#pragma once

#include <string>

#include "stoker/watch/supervisor/supervisor.h"

namespace stoker {

// Makes the job profile itself, and the last report tell the result. The timeline goes to
// `trace_path`.
void add_profile(RunOptions& options, const std::string& trace_path);

// What that adds to the report. It writes the timeline, or says why it could not.
Appendix report_profile(const Snapshot& snapshot, const std::string& trace_path);

}  // namespace stoker

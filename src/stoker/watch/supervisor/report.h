// A finding, for people and as JSON. docs/reference/run.md specifies the fields.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/watch/verdict/verdict.h"

namespace stoker::watch {

// At most one screen, safe on a terminal. `snapshot` is the one that the finding came from.
std::string report_text(const Finding& finding, const Snapshot& snapshot);

struct ReportDetails {
  std::optional<int> exit_status{};
  std::vector<Finding> earlier{};
  // More fields, as JSON text.
  std::map<std::string, std::string> more{};
};

std::string report_json(const Finding& finding, const Snapshot& snapshot,
                        const ReportDetails& details);

}  // namespace stoker::watch

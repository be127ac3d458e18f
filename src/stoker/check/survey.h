#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/check/measurements.h"

namespace stoker::check {

struct SurveyOptions {
  std::vector<HostEntry> hosts;
  std::string executable;        // the whole path of the stoker command
  std::vector<std::string> rsh;  // empty for plain ssh
  std::string python;            // empty for that on each host's PATH
  std::chrono::seconds limit{15};
  // Called often, with what is being waited for. It may throw, to end the survey.
  std::function<void(std::string_view)> on_progress = [](std::string_view) {};
};

// Starts an agent on each host and has them probe each other, all within the limit. No process is
// left behind. SIGPIPE must be ignored. Throws IoError if `rsh` cannot be started at all.
Measurements survey(const SurveyOptions& options);

}  // namespace stoker::check

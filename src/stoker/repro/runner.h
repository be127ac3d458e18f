#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stoker/ledger/job_settings.h"

namespace stoker::repro {

struct RunPlan {
  std::string purpose{};  // for the user: "with 1 thread"
  ledger::JobVariables variables{};
  std::optional<uint64_t> steps{};
  std::optional<uint64_t> traced_step{};
  std::string traced_generator{};  // whose draws the trace holds too
  std::optional<uint64_t> seed{};
  uint64_t every = 1;
  // Asked often, with the run's folder. Once it is true the job is killed, which is no failure.
  std::function<bool(const std::string&)> is_enough{};
};

struct FinishedRun {
  std::string folder{};  // of its ledgers, its traces and its output
  std::string purpose{};
  std::string failure{};  // such as "exited with status 3"; empty if there was none
};

inline std::string output_path(const FinishedRun& run) { return run.folder + "/output.log"; }

// Runs the user's command, as often as it is asked to.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual FinishedRun run(const RunPlan& plan) = 0;
  // Tells the user now.
  virtual void say(const std::string& sentence) = 0;
};

}  // namespace stoker::repro

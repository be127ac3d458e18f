#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/os/child.h"
#include "stoker/watch/rank/link.h"
#include "stoker/watch/verdict/verdict.h"

namespace stoker::watch {

// What another feature adds to the last report.
struct Appendix {
  std::string text{};                         // for the terminal
  std::map<std::string, std::string> json{};  // the report's new fields, as JSON text
};

struct RunOptions {
  // Gives `text` to `say`, or to stderr.
  void tell(std::string_view text) const;

  std::vector<std::string> command{};
  // As in ChildOptions. The job shares our input and output unless `descriptors` lists them.
  std::map<std::string, std::optional<std::string>> environment{};
  std::map<int, int> descriptors{};
  // Python modules. Each process of the job imports them once it has imported torch, and calls
  // their start(). They take their settings from `environment`.
  std::vector<std::string> features{};

  Limits limits{};
  std::string report_path{};
  // Gets what is meant for the user, in whole lines. By default it goes to stderr.
  std::function<void(std::string_view)> say{};
  // Asked several times a second. Once it is true, every process of the job is killed.
  std::function<bool()> is_enough{};
  // Whether a signal to end kills the job at once, and nothing of it may outlive the call.
  bool is_disposable = false;

  // Called at most once, on the supervisor that is its host's hub. May return null.
  std::function<std::unique_ptr<Link>()> link_hosts{};
  // Called at the end, on the supervisor that judges.
  std::vector<std::function<Appendix(const Snapshot&)>> appendices{};
};

struct RunResult {
  // The command's own, but 1 in place of 0 if Stoker ended ranks or proved their results wrong.
  ExitStatus status;
  std::string verdict;
  std::string message;
  // The last signal that asked this process to end, or 0.
  int interruption = 0;
};

class CannotStart : public IoError {
 public:
  using IoError::IoError;
};

// Runs the command to its end and watches it. Meanwhile this process passes its signals on, adopts
// orphans and takes any child that it gains for a part of the job, so calls must not overlap.
// Throws CannotStart, or IoError if the report cannot be written, and then nothing has run.
// Any later failure of ours only ends the watching.
RunResult supervise(const RunOptions& options);

}  // namespace stoker::watch

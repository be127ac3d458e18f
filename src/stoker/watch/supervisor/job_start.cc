#include "stoker/watch/supervisor/job_start.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <array>
#include "stoker/base/environment.h"
#include "stoker/os/executable.h"
#include "stoker/text/strings.h"

namespace stoker::watch {
namespace {

// The folder of sitecustomize.py, or none. A build, an install and a wheel all have it there.
std::string agent_folder() {
  std::string path = executable_path();
  for (int level = 0; level < 2; ++level) path.erase(std::min(path.rfind('/'), path.size()));
  path += "/share/stoker/site";
  return access((path + "/sitecustomize.py").c_str(), R_OK) == 0 ? path : "";
}

// The value of STOKER_FEATURES. It keeps the features of a `stoker run` or `stoker repro` around
// this one, whose settings the job inherits.
std::string features_of(const RunOptions& options) {
  std::vector<std::string> features{"stoker._job.watch"};
  const std::string inherited = own_variable("STOKER_FEATURES");
  for (const std::string_view name : split_at_any(inherited, ",")) {
    add_once(features, std::string(name));
  }
  for (const std::string& name : options.features) add_once(features, name);
  return joined(features, ",");
}

}  // namespace

ChildOptions job_start(const RunOptions& options, const std::string& address) {
  ChildOptions child{.command = options.command,
                     .environment = options.environment,
                     .descriptors = options.descriptors,
                     .inherits_other_descriptors = true};
  for (int number = 1; number < NSIG; ++number) {
    // The command ignores this one for its own sake.
    if (number != SIGXFSZ) child.inherited_signals.push_back(number);
  }
  const std::string folder = agent_folder();
  if (folder.empty()) {
    options.tell(
        "stoker: share/stoker/site is missing from this install, so Python goes unwatched.\n");
    return child;
  }
  const auto given = child.environment.find("PYTHONPATH");
  const std::string path =
      given != child.environment.end() ? given->second.value_or("") : own_variable("PYTHONPATH");
  child.environment["PYTHONPATH"] = path.empty() ? folder : folder + ":" + path;
  child.environment["STOKER_SITE"] = folder;
  child.environment["STOKER_FEATURES"] = features_of(options);
  child.environment["STOKER_RUN"] = address;
  return child;
}

bool starts_ranks(std::span<const std::string> command) {
  constexpr std::array<std::string_view, 6> kLaunchers = {"mpirun",  "mpiexec",   "orterun",
                                                          "prterun", "deepspeed", "torchrun"};
  if (command.empty()) return false;
  const std::string_view path = command.front();
  const std::string_view program = path.substr(path.rfind('/') + 1);
  return std::ranges::count(kLaunchers, program.substr(0, program.find('.'))) > 0 ||
         (command.size() > 2 && command[1] == "-m" && command[2] == "torch.distributed.run");
}

bool has_own_supervisor(std::span<const std::string> command) {
  const auto is_stoker_run = [](std::string_view program, std::string_view next) {
    return program.substr(program.rfind('/') + 1) == "stoker" && next == "run";
  };
  return std::ranges::adjacent_find(command, is_stoker_run) != command.end();
}

}  // namespace stoker::watch

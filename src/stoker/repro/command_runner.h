#pragma once

#include <span>
#include <string_view>

#include "stoker/base/error.h"
#include "stoker/repro/runner.h"

namespace stoker::repro {

constexpr std::string_view kRunMark = "{run}";
constexpr std::string_view kSeedMark = "{seed}";

bool has_mark(std::span<const std::string> command, std::string_view mark);
std::vector<std::string> fill_mark(std::vector<std::string> command, std::string_view mark,
                                   std::string_view value);

// A signal asked this process to end. The job is gone.
class Interrupted : public Error {
 public:
  explicit Interrupted(int signal_number) : Error("interrupted"), signal_number_(signal_number) {}

  int signal_number() const { return signal_number_; }

 private:
  int signal_number_;
};

// Runs a command under `stoker run`, each time in a new folder within `folder`. The job reads
// nothing, and all that it prints goes to its log and to our stderr.
class CommandRunner final : public Runner {
 public:
  CommandRunner(std::vector<std::string> command, std::string folder, bool deterministic)
      : command_(std::move(command)), folder_(std::move(folder)), deterministic_(deterministic) {}

  // Throws Interrupted, IoError, and what the plan's is_enough throws. It leaves no process.
  FinishedRun run(const RunPlan& plan) override;
  void say(const std::string& sentence) override;

  const std::vector<FinishedRun>& runs() const { return runs_; }

 private:
  std::vector<std::string> command_;
  std::string folder_;
  bool deterministic_;
  std::vector<FinishedRun> runs_;
};

}  // namespace stoker::repro

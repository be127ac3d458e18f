#include "stoker/repro/command_runner.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <exception>
#include <filesystem>

#include "stoker/ledger/folder.h"
#include "stoker/text/text.h"
#include "stoker/watch/hosts/join_hosts.h"
#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::repro {
namespace {

constexpr std::string_view kOtherFolder = "Choose another place with --folder.";

// mkdir() decides, so two commands may share `parent`.
std::string make_run_folder(const std::string& parent) {
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (error) ledger::fail_on(error.value(), "make", parent, kOtherFolder);
  for (uint64_t number = 1;; ++number) {
    std::string path = std::filesystem::path(parent) / fmt::format("run-{}", number);
    if (mkdir(path.c_str(), 0777) == 0 && mkdir((path + "/files").c_str(), 0777) == 0) return path;
    if (errno != EEXIST) ledger::fail_on(errno, "make", path, kOtherFolder);
  }
}

// A file, unlike a pipe, never makes the job wait for us. Only its owner may read it, because
// scripts often print their arguments.
class OutputLog {
 public:
  explicit OutputLog(const std::string& path)
      : file_(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) {
    if (!file_) ledger::fail_on(errno, "write", path, kOtherFolder);
  }

  int descriptor() const { return file_.number(); }

  // Copies the log's new text to stderr. It stops at the log's present size, or a job that prints
  // without end would keep it here.
  void echo() {
    struct stat facts{};
    fstat(file_.number(), &facts);
    std::array<char, 1 << 16> buffer{};
    while (echoed_ < facts.st_size) {
      const ssize_t count = pread(file_.number(), buffer.data(), buffer.size(), echoed_);
      if (count <= 0) break;
      std::fwrite(buffer.data(), 1, static_cast<size_t>(count), stderr);
      echoed_ += count;
    }
  }

 private:
  Descriptor file_;
  off_t echoed_ = 0;
};

}  // namespace

bool has_mark(std::span<const std::string> command, std::string_view mark) {
  return std::ranges::any_of(
      command, [&](const std::string& word) { return word.find(mark) != std::string::npos; });
}

std::vector<std::string> fill_mark(std::vector<std::string> command, std::string_view mark,
                                   std::string_view value) {
  for (std::string& word : command) {
    for (size_t at = 0; (at = word.find(mark, at)) != std::string::npos; at += value.size()) {
      word.replace(at, mark.size(), value);
    }
  }
  return command;
}

FinishedRun CommandRunner::run(const RunPlan& plan) {
  FinishedRun run{make_run_folder(folder_), plan.purpose};
  const std::string files = std::filesystem::absolute(run.folder) / "files";
  OutputLog log(output_path(run));

  watch::RunOptions options;
  options.command =
      plan.seed ? fill_mark(command_, kSeedMark, std::to_string(*plan.seed)) : command_;
  options.command = fill_mark(options.command, kRunMark, files);
  options.descriptors = {{STDIN_FILENO, ChildOptions::kNull},
                         {STDOUT_FILENO, log.descriptor()},
                         {STDERR_FILENO, log.descriptor()}};
  ledger::prepare_job({.folder = run.folder,
                       .every = plan.every,
                       .steps = plan.steps,
                       .deterministic = deterministic_,
                       .seed = plan.seed},
                      options.environment, options.features);
  options.environment["PYTHONUNBUFFERED"] = std::string("1");
  options.environment["STOKER_REPRO_FILES"] = files;
  for (const auto& [name, value] : plan.variables) options.environment[name] = value;
  if (plan.traced_step) {
    options.environment["STOKER_TRACE_STEP"] = std::to_string(*plan.traced_step);
    options.environment["STOKER_TRACE_GENERATOR"] = plan.traced_generator;
    options.features.emplace_back("stoker._job.operators");
  }

  bool was_enough = false;
  std::exception_ptr problem;
  options.is_disposable = true;
  options.is_enough = [&] {
    log.echo();
    try {
      was_enough = plan.is_enough && plan.is_enough(run.folder);
    } catch (const Error&) {
      problem = std::current_exception();
    }
    return was_enough || problem;
  };
  options.say = [&](std::string_view text) {
    log.echo();
    if (!was_enough) std::fwrite(text.data(), 1, text.size(), stderr);
  };

  say(fmt::format("Run {}, {}: {}", runs_.size() + 1, plan.purpose, run.folder));
  watch::hosts::join_hosts(options, "");
  const watch::RunResult result = watch::supervise(options);
  log.echo();
  if (result.interruption != 0) throw Interrupted(result.interruption);
  if (problem) std::rethrow_exception(problem);
  if (!was_enough && !result.status.ok()) {
    run.failure = result.status.describe();
    if (result.verdict != "none") run.failure += fmt::format(" ({})", result.message);
  }
  runs_.push_back(run);
  return run;
}

void CommandRunner::say(const std::string& sentence) {
  std::fprintf(stderr, "stoker: %s\n", printable(sentence).c_str());
}

}  // namespace stoker::repro

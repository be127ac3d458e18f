#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <iostream>
#include <memory>

#include "commands.h"
#include "stoker/base/environment.h"
#include "stoker/ledger/folder.h"
#include "stoker/repro/command_runner.h"
#include "stoker/repro/json.h"
#include "stoker/repro/rerun.h"
#include "stoker/repro/summary.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker::cli {
namespace {

struct ReproArguments {
  std::vector<std::string> command;
  std::string folder = "stoker-repro";
  std::optional<uint64_t> steps;
  std::optional<uint64_t> seeds;
  std::optional<std::string> against;
  std::string metric;
  std::string certificate;
  bool vary = false;
  bool deterministic = false;
  bool yes = false;
  bool json = false;
};

// Returns whether there was reason to.
bool warn_of_overwriting(const ReproArguments& arguments, repro::Runner& runner) {
  if (repro::has_mark(arguments.command, repro::kRunMark)) return false;
  runner.say(
      "The command has no {run}, so it may overwrite your model or resume from an earlier run. "
      "Put {run} where it names its output folder, and each run gets a new one.");
  return true;
}

void ask_to_go_on() {
  // A job in the background would be stopped by reading.
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  if (isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0 &&
      (foreground <= 0 || foreground == getpgrp())) {
    std::fputs("Run it anyway? [y/N] ", stderr);
    std::string answer;
    std::getline(std::cin, answer);
    if (answer == "y" || answer == "Y" || answer == "yes") return;
  }
  throw UsageError("Nothing was run. Use {run}, or pass --yes to run the command as it is.");
}

uint32_t users_hash_seed() {
  return integer_in<uint32_t>(own_variable("PYTHONHASHSEED")).value_or(0);
}

int status_of(const ledger::Report& report) {
  if (repro::is_fault(report)) return kCannotRun;
  return report.identical ? 0 : kFinding;
}

int run_inquiry(const ReproArguments& arguments, repro::CommandRunner& runner) {
  warn_of_overwriting(arguments, runner);
  const repro::Inquiry inquiry = repro::inquire(
      runner, {arguments.steps, arguments.vary, arguments.deterministic ? 0 : users_hash_seed()});
  fmt::print("{}", arguments.json ? to_json(inquiry, runner.runs()) : to_text(inquiry));
  return status_of(inquiry.comparison.report);
}

int run_seeds(const ReproArguments& arguments, repro::CommandRunner& runner) {
  const repro::Metric metric(arguments.metric);
  if (!repro::has_mark(arguments.command, repro::kSeedMark) && !arguments.deterministic) {
    throw UsageError(
        "The command has no {seed} for --seeds to fill. Put it where the script takes its seed, as "
        "in --seed {seed}, or let --deterministic set the seeds.");
  }
  warn_of_overwriting(arguments, runner);
  const repro::SeedTrial trial = try_seeds(runner, *arguments.seeds, metric, arguments.steps);
  fmt::print("{}", arguments.json ? to_json(trial, runner.runs()) : to_text(trial));
  if (!trial.spread) return kCannotRun;
  return trial.seed_matters ? 0 : kFinding;
}

// Before a rerun that may take days.
void check_certificate_path(const std::string& path) {
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, error))) {
    throw UsageError(
        fmt::format("{} exists, and is never overwritten. Name a new file.", printable(path)));
  }
  if (access(std::filesystem::absolute(path).parent_path().c_str(), W_OK | X_OK) != 0) {
    ledger::fail_on(errno, "write", path, "Name a file in a folder that you can write to.");
  }
}

void write_certificate(const std::string& path, const std::string& json) {
  std::FILE* file = std::fopen(path.c_str(), "wx");
  const bool is_written = file != nullptr && std::fputs(json.c_str(), file) >= 0;
  if (file == nullptr || std::fclose(file) != 0 || !is_written) {
    ledger::fail_on(errno, "write", path, "The rerun was identical, but has no certificate there.");
  }
}

int run_audit(const ReproArguments& arguments, repro::CommandRunner& runner) {
  const repro::Inventory original = repro::open_original(*arguments.against, arguments.steps);
  if (!arguments.certificate.empty()) check_certificate_path(arguments.certificate);
  if (warn_of_overwriting(arguments, runner) && !arguments.yes) ask_to_go_on();
  const repro::Audit audit = repro::audit(runner, original, arguments.steps);
  std::string path = audit.folder + "/certificate.json";
  if (audit.certificate) {
    const std::string json = to_json(*audit.certificate);
    write_certificate(path, json);
    if (!arguments.certificate.empty()) write_certificate(path = arguments.certificate, json);
  }
  fmt::print("{}", arguments.json ? to_json(audit, path, runner.runs()) : to_text(audit, path));
  const bool lacks_proof = audit.report.identical && !audit.certificate && !arguments.steps;
  return lacks_proof ? kFinding : status_of(audit.report);
}

void run_repro(const ReproArguments& arguments) {
  repro::CommandRunner runner(arguments.command, arguments.folder, arguments.deterministic);
  int status = 0;
  try {
    const auto mode = arguments.against ? run_audit : arguments.seeds ? run_seeds : run_inquiry;
    status = mode(arguments, runner);
  } catch (const repro::Interrupted& interruption) {
    die_of(interruption.signal_number());
    status = kCannotRun;
  }
  if (status != 0) throw CLI::RuntimeError(status);
}

CLI::Option* add_count(CLI::App& command, const std::string& name, std::optional<uint64_t>& count,
                       int64_t least, const std::string& help) {
  const auto set = [&count, name, least](int64_t number) {
    if (number < least) {
      throw CLI::ValidationError(name, fmt::format("it takes a whole number from {} up", least));
    }
    count = number;
  };
  return command.add_option_function<int64_t>(name, set, help)->type_name("N");
}

}  // namespace

void add_repro(CLI::App& app) {
  const auto arguments = std::make_shared<ReproArguments>();
  CLI::App* command =
      app.add_subcommand("repro", "Run a job twice, and name what keeps it from repeating");
  command->positionals_at_end();
  command
      ->add_option("COMMAND", arguments->command,
                   "A script's or a launcher's command line; {run} is a new folder each time")
      ->required()
      ->type_name("");
  add_count(*command, "--steps", arguments->steps, 1, "End each run after this many steps");
  CLI::Option* vary = command->add_flag("--vary", arguments->vary,
                                        "Also change the thread count and the hash seed");
  CLI::Option* seeds = add_count(*command, "--seeds", arguments->seeds, 2,
                                 "Measure a metric's spread, with {seed} from 0 to N-1");
  CLI::Option* metric =
      command->add_option("--metric", arguments->metric, "Its last match's group is the metric");
  metric->type_name("REGEX")->needs(seeds);
  seeds->needs(metric)->excludes(vary);
  CLI::Option* against = command->add_option_function<std::string>(
      "--against", [arguments](const std::string& folder) { arguments->against = folder; },
      "Audit: run once, against what `stoker run --record` wrote there");
  against->type_name("DIR")->excludes(vary)->excludes(seeds);
  command->add_option("--certificate", arguments->certificate, "Write the certificate here too")
      ->type_name("FILE")
      ->needs(against);
  command->add_flag("--yes", arguments->yes, "Audit a command that has no {run} without asking");
  command->add_flag("--deterministic", arguments->deterministic, "As for `stoker run`");
  command->add_option("--folder", arguments->folder, "Keep the runs here (default: stoker-repro)")
      ->type_name("DIR");
  command->add_flag("--json", arguments->json, "Print the report as JSON");
  command->footer(
      "Examples:\n"
      "  stoker repro --steps 50 --vary -- python train.py --out {run}\n"
      "  stoker repro --seeds 5 --metric 'top1 ([0-9.]+)' -- python train.py --seed {seed}\n"
      "  stoker repro --against ledgers/march -- torchrun --nproc-per-node 4 train.py --out "
      "{run}\n\n"
      "Exit status: 0 identical; 1 not identical, or the seed changed nothing;\n"
      "2 wrong usage, or the command failed or took no step.");
  command->callback([arguments] { run_repro(*arguments); });
}

}  // namespace stoker::cli

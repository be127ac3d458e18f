#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <memory>
#include <string>

#include "commands.h"
#include "record_options.h"
#include "stoker/base/error.h"
#include "stoker/net/network.h"
#include "stoker/os/launcher.h"
#include "stoker/profile/feed_report.h"
#include "stoker/profile/profile_report.h"
#include "stoker/text/text.h"
#include "stoker/watch/hosts/join_hosts.h"
#include "stoker/watch/supervisor/supervisor.h"

namespace stoker::cli {
namespace {

// As a shell has them.
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

template <class Limit>
void add_limit(CLI::App& command, const std::string& name, Limit& limit, const std::string& help) {
  const auto set = [&limit, name](double seconds) {
    if (!(seconds > 0 && seconds <= 1e9)) {
      throw CLI::ValidationError(name, "it takes a number of seconds above 0");
    }
    limit = watch::Millis(static_cast<int64_t>(std::ceil(seconds * 1000)));
  };
  command.add_option_function<double>(name, set, help)->type_name("S");
}

void run_job(watch::RunOptions options, const ledger::JobSettings& recording,
             const std::string& coordinator) {
  ledger::prepare_job(recording, options.environment, options.features);
  watch::hosts::join_hosts(options, coordinator);
  watch::RunResult result;
  try {
    result = watch::supervise(options);
  } catch (const watch::CannotStart& error) {
    const std::string host =
        launcher_rank(own_variable) ? "on " + printable(host_name()) + ": " : "";
    fmt::print(stderr, "stoker: {}{}\n", host, error.what());
    throw CLI::RuntimeError(error.error_number() == ENOENT ? kNotFound : kNotExecutable);
  }
  if (result.status.ok()) warn_if_unrecorded(recording);
  if (result.status.signal != 0) die_of(result.status.signal);
  if (!result.status.ok()) throw CLI::RuntimeError(result.status.code);
}

}  // namespace

void add_run(CLI::App& app) {
  const auto options = std::make_shared<watch::RunOptions>();
  watch::Limits& limits = options->limits;
  CLI::App* command =
      app.add_subcommand("run", "Run a job, and if it hangs, name the culprit and end it");
  command->positionals_at_end();
  command->add_option("COMMAND", options->command, "A script's or a launcher's command line")
      ->required()
      ->type_name("");
  command
      ->add_option("--report", options->report_path,
                   "Write the verdict and each rank's state as JSON")
      ->type_name("FILE");
  add_limit(*command, "--stall-timeout", limits.stall_timeout,
            "End ranks that have waited this long without proof of a hang (default: never)");
  add_limit(*command, "--exit-timeout", limits.exit_timeout,
            "End a process that is idle this long after its script (default: never)");
  add_limit(*command, "--stall-warning", limits.stall_warning,
            "Warn of ranks that have waited this long (default: 30)");
  add_limit(*command, "--exit-warning", limits.exit_warning,
            "Warn of a process that stays this long after its script (default: 10)");
  command->add_flag("--warn-only", limits.warn_only, "Never end the job, even on proof")
      ->excludes("--stall-timeout")
      ->excludes("--exit-timeout");
  CLI::Option* feed = command->add_flag("--feed")->description(
      "Speed up torch's own data loaders, with the very batches that they gave before");
  const auto trace = std::make_shared<std::string>("stoker-profile.json");
  CLI::Option* profile =
      command->add_flag("--profile")
          ->description("At the end, tell what the job waited for: data, or other ranks");
  command->add_option("--trace", *trace, "The profile's timeline (default: " + *trace + ")")
      ->type_name("FILE")
      ->needs(profile);
  const auto recording = std::make_shared<ledger::JobSettings>();
  add_record_options(*command, *recording);
  const auto coordinator = std::make_shared<std::string>();
  command
      ->add_option("--coordinator", *coordinator,
                   "Where the supervisors of several hosts meet (default: from the launcher)")
      ->type_name("HOST[:PORT]");
  command->footer(
      "Examples:\n"
      "  stoker run -- torchrun --nproc-per-node 4 train.py\n"
      "  stoker run --feed -- python train.py\n"
      "  stoker run --record monday --deterministic -- python train.py\n"
      "  mpirun -np 3 stoker run --report hang.json -- python train.py\n\n"
      "Exit status: the job's own, and never 0 if Stoker has ended its ranks;\n"
      "126 or 127 if the command cannot start; 2 for wrong usage.");
  command->callback([coordinator, options, recording, feed, profile, trace] {
    if (*feed) profile::add_feed(*options);
    if (*profile) profile::add_profile(*options, *trace);
    run_job(*options, *recording, *coordinator);
  });
}

}  // namespace stoker::cli

#include <fmt/format.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "commands.h"
#include "progress.h"
#include "stoker/base/error.h"
#include "stoker/check/agent.h"
#include "stoker/check/report.h"
#include "stoker/check/survey.h"
#include "stoker/os/executable.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/text.h"

namespace stoker::cli {
namespace {

struct CheckArguments {
  std::vector<std::string> lists;
  std::string host_file;
  std::string rsh;
  std::string python;
  int timeout = 15;
  bool json = false;
  bool is_agent = false;
};

std::string read_host_file(const std::string& path) {
  constexpr size_t kLongest = size_t{1} << 20;
  std::string content(kLongest, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(content.data(), kLongest);
  if (!file.eof() || file.bad()) {
    throw UsageError(fmt::format(
        "Cannot read {}: {}. A host file has one host a line, such as \"h1 slots=4\".",
        printable(path), file ? "it is over 1 MB" : std::generic_category().message(errno)));
  }
  content.resize(static_cast<size_t>(file.gcount()));
  return content;
}

std::vector<check::HostEntry> read_hosts(const CheckArguments& arguments) {
  check::HostList list;
  for (const std::string& hosts : arguments.lists) list.add_list(hosts);
  if (!arguments.host_file.empty()) {
    list.add_file(read_host_file(arguments.host_file), arguments.host_file);
  }
  std::vector<check::HostEntry> hosts = list.entries();
  if (std::ranges::all_of(hosts, [](const check::HostEntry& host) { return host.slots == 0; })) {
    throw UsageError(arguments.host_file.empty()
                         ? "Name the job's hosts, with -H h1,h2,h3 or --hostfile FILE."
                         : printable(arguments.host_file) +
                               " names no host with a slot. Put one on each line.");
  }
  return hosts;
}

volatile std::sig_atomic_t check_interruption = 0;

// The logins have sessions of their own, where Ctrl-C does not reach them.
check::Measurements survey_until_interrupted(check::SurveyOptions options) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto before = std::signal(number, [](int received) { check_interruption = received; });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);
  }
  const auto on_broken_pipe = std::signal(SIGPIPE, SIG_IGN);
  try {
    ProgressLine progress;
    options.on_progress = [&](std::string_view step) {
      if (check_interruption != 0) throw Error("Interrupted.");
      progress.show(step);
    };
    check::Measurements measurements = check::survey(options);
    std::signal(SIGPIPE, on_broken_pipe);
    return measurements;
  } catch (const Error& error) {
    if (check_interruption != 0) die_of(check_interruption);
    throw Error(
        fmt::format("{} Hosts are reached with ssh, or the command in --rsh.", error.what()));
  }
}

void check_hosts(const CheckArguments& arguments) {
  const std::chrono::seconds limit(arguments.timeout);
  if (arguments.is_agent) return check::run_agent(limit);
  check::Measurements measurements =
      survey_until_interrupted({read_hosts(arguments), executable_path(),
                                split_command(arguments.rsh), arguments.python, limit});
  measurements.host_file = arguments.host_file;
  const check::Diagnosis diagnosis = check::diagnose(measurements);
  const auto report = arguments.json ? check::report_as_json : check::report_for_people;
  fmt::print("{}", report(measurements, diagnosis));
  if (!diagnosis.ok()) throw CLI::RuntimeError(kFinding);
}

}  // namespace

void add_check(CLI::App& app) {
  const auto arguments = std::make_shared<CheckArguments>();
  CLI::App* command = app.add_subcommand("check", "Find what would hang a job across hosts");
  command->add_option("-H,--host", arguments->lists, "The hosts, as for mpirun: h1,h2:4,me@h3")
      ->type_name("HOSTS")
      ->allow_extra_args(false);
  command->add_option("--hostfile,--machinefile", arguments->host_file, "An Open MPI host file")
      ->type_name("FILE");
  command->add_option("--rsh", arguments->rsh, "Replaces ssh; it is run as CMD HOST COMMAND")
      ->type_name("CMD");
  command
      ->add_option("--python", arguments->python,
                   "The job's Python on every host (default: the one on PATH)")
      ->type_name("PATH");
  command->add_option("--timeout", arguments->timeout, "Seconds for all of it (default: 15)")
      ->type_name("S")
      ->check(CLI::Range(1, 3600).description(""));
  command->add_flag("--json", arguments->json, "Print JSON");
  command->add_flag("--agent", arguments->is_agent)->group("");
  command->footer(
      "Example, on the host where you would type mpirun:\n"
      "  stoker check -H h1,h2,h3\n\n"
      "Exit status: 0 no problem; 1 problems, each with its fix; 2 wrong usage.");
  command->callback([arguments] { check_hosts(*arguments); });
}

}  // namespace stoker::cli

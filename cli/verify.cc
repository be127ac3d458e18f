#include "stoker/inspect/verify.h"

#include <fmt/format.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "progress.h"
#include "source_options.h"

namespace stoker::cli {
namespace {

struct VerifyArguments {
  std::vector<std::string> paths;
  inspect::VerifyOptions options;
  bool json = false;
};

inspect::VerifyReport verify_with_progress(const VerifyArguments& arguments) {
  std::optional<ProgressLine> progress(std::in_place);
  progress->show("Listing the images");
  std::string stage;
  inspect::VerifyOptions options = arguments.options;
  options.on_progress = [&](std::string_view verb, uint64_t done, uint64_t total) {
    if (verb != stage) progress.emplace();  // Each stage has a rate of its own.
    stage = verb;
    progress->show_count(verb, done, total);
  };
  options.on_warning = [&](const std::string& warning) {
    progress->clear();
    fmt::print(stderr, "Warning: {}\n", warning);
  };
  options.on_problem = [&](const inspect::DataProblem& problem) {
    if (arguments.json) return;
    progress->clear();
    fmt::print("{}\n", problem.message);
    std::fflush(stdout);  // Ctrl-C must lose none.
  };
  return inspect::verify(arguments.paths, options);
}

void run_verify(const VerifyArguments& arguments) {
  const inspect::VerifyReport report = verify_with_progress(arguments);
  fmt::print("{}", arguments.json ? to_json(report) : summary_of(report));
  if (report.unchecked > 0) throw CLI::RuntimeError(kCannotRun);
  if (!report.problems.empty()) throw CLI::RuntimeError(kFinding);
}

}  // namespace

void add_verify(CLI::App& app) {
  const auto arguments = std::make_shared<VerifyArguments>();
  CLI::App& command = *app.add_subcommand(
      "verify", "Decode every image of a folder, a pack or tars, and list all problems");
  command
      .add_option("PATH", arguments->paths,
                  "A folder of images, a pack, or WebDataset tars (files, folders or patterns)")
      ->required()
      ->type_name("");
  command.add_flag("--json", arguments->json, "Print the report as JSON");
  add_field_options(command, arguments->options.fields);
  add_number(command, "--threads", arguments->options.threads, kMostThreads,
             "Threads that decode (default: one for each CPU)");
  command.footer(
      "Example:\n"
      "  stoker verify imagenet/train\n"
      "  stoker verify 'tars/train-{0000..1023}.tar' --json > report.json\n\n"
      "Exit status: 0 no problems, though perhaps warnings; 1 problems, and all are listed;\n"
      "2 wrong usage, PATH cannot be listed, or some images need a Pillow that cannot run.");
  command.callback([arguments] { run_verify(*arguments); });
}

}  // namespace stoker::cli

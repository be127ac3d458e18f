#include <fmt/format.h>

#include <memory>
#include <string>

#include "commands.h"
#include "progress.h"
#include "stoker/ledger/compare.h"

namespace stoker::cli {
namespace {

struct DiffArguments {
  std::string a;
  std::string b;
  bool json = false;
};

ledger::Report compare_with_progress(const DiffArguments& arguments) {
  ProgressLine progress;
  ledger::CompareOptions options;
  options.on_progress = [&](uint32_t rank, uint64_t step) {
    progress.show(fmt::format("Comparing rank {}, step {}", rank, step));
  };
  return ledger::compare_runs(arguments.a, arguments.b, options);
}

void print_diff(const DiffArguments& arguments) {
  const ledger::Report report = compare_with_progress(arguments);
  fmt::print("{}", arguments.json ? to_json(report) : to_text(report));
  if (!report.identical) throw CLI::RuntimeError(kFinding);
}

}  // namespace

void add_diff(CLI::App& app) {
  const auto arguments = std::make_shared<DiffArguments>();
  CLI::App* command = app.add_subcommand("diff", "Find where two recorded runs part, and why");
  command->add_option("A", arguments->a, "A folder that `stoker run --record` has written")
      ->required()
      ->type_name("");
  command->add_option("B", arguments->b, "Another")->required()->type_name("");
  command->add_flag("--json", arguments->json, "Print the report as JSON");
  command->footer(
      "Example:\n"
      "  stoker run --record monday -- python train.py\n"
      "  stoker run --record tuesday -- python train.py\n"
      "  stoker diff monday tuesday\n\n"
      "Exit status: 0 identical; 1 not identical; 2 wrong usage, or a ledger cannot be read.");
  command->callback([arguments] { print_diff(*arguments); });
}

}  // namespace stoker::cli

#include "record_options.h"

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

#include "stoker/text/text.h"

namespace stoker::cli {

void add_record_options(CLI::App& command, ledger::JobSettings& settings) {
  const auto is_named = [](const std::string& text) {
    return text.empty() ? "it takes a folder" : "";
  };
  CLI::Option* record = command
                            .add_option("--record", settings.folder,
                                        "Write each rank's ledger there, for `stoker diff`")
                            ->type_name("DIR")
                            ->check(is_named);
  command
      .add_option("--every", settings.every,
                  "Record all tensors only in each Nth step (default: 1)")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""))
      ->needs(record);
  CLI::Option* deterministic = command.add_flag("--deterministic", settings.deterministic,
                                                "Set every seed, and choose deterministic kernels");
  command.add_option("--seed", settings.seed, "For --deterministic (default: STOKER_SEED, or 0)")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber.description(""))
      ->needs(deterministic);
}

void warn_if_unrecorded(const ledger::JobSettings& settings) {
  std::error_code error;
  if (settings.folder.empty() || !std::filesystem::is_empty(settings.folder, error)) return;
  fmt::print(stderr,
             "stoker: nothing was recorded in {}: no process on this host called a torch "
             "optimizer's step(), or Python ignored PYTHONPATH (-E, -I or -S).\n",
             printable(settings.folder));
}

}  // namespace stoker::cli

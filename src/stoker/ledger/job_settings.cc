#include "stoker/ledger/job_settings.h"

#include <fmt/format.h>

#include <filesystem>

#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/ledger/folder.h"
#include "stoker/os/launcher.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker::ledger {
namespace {

uint64_t default_seed() {
  const std::string text = own_variable("STOKER_SEED");
  const auto seed = text.empty() ? 0 : integer_in<uint64_t>(text);
  if (!seed) {
    throw UsageError(
        fmt::format("STOKER_SEED is \"{}\". Set it to a whole number from 0 up.", printable(text)));
  }
  return *seed;
}

}  // namespace

void prepare_job(const JobSettings& settings, JobVariables& variables,
                 std::vector<std::string>& features) {
  if (settings.deterministic) {
    variables["STOKER_SEED"] = std::to_string(settings.seed ? *settings.seed : default_seed());
    variables["PYTHONHASHSEED"] = std::string("0");
    if (own_variable("CUBLAS_WORKSPACE_CONFIG") != ":16:8")
      variables["CUBLAS_WORKSPACE_CONFIG"] = std::string(":4096:8");
    features.emplace_back("stoker._job.deterministic");
  }
  if (settings.folder.empty()) return;
  // A launcher's restart goes on in the same folder, in a further part. Inside a launcher each rank
  // has its own supervisor, so only this rank's ledger must be new: a quicker rank may have begun.
  variables["STOKER_RECORD"] = is_restart(own_variable)
                                   ? std::filesystem::absolute(settings.folder).string()
                                   : prepare_folder(settings.folder, launcher_rank(own_variable));
  variables["STOKER_RECORD_EVERY"] = std::to_string(settings.every);
  variables["STOKER_RECORD_STEPS"] =
      settings.steps ? std::optional(std::to_string(*settings.steps)) : std::nullopt;
  features.emplace_back("stoker._job.ledger");
}

}  // namespace stoker::ledger

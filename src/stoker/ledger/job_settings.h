// What a job must be started with to be recorded, or to be deterministic.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace stoker::ledger {

struct JobSettings {
  std::string folder{};  // for the ledgers; empty to record nothing
  uint64_t every = 1;
  // Each process exits with status 0 after this many steps, before the script can save anything.
  std::optional<uint64_t> steps{};
  bool deterministic = false;
  // For `deterministic`. By default STOKER_SEED, or else 0.
  std::optional<uint64_t> seed{};
};

// As in RunOptions: variables to set or unset, and Python modules to start after torch's import.
using JobVariables = std::map<std::string, std::optional<std::string>>;

// Adds what the settings need, and makes the folder. Throws UsageError if that holds a ledger which
// this job would write, or if STOKER_SEED is no seed, and IoError.
void prepare_job(const JobSettings& settings, JobVariables& variables,
                 std::vector<std::string>& features);

}  // namespace stoker::ledger

// A run's folder: a ledger for each rank, and a further part for each process that took the same
// rank later, as after a launcher's restart.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker::ledger {

// For each rank, the paths of its parts in order.
using Listing = std::map<uint32_t, std::vector<std::string>>;

std::string ledger_path(const std::string& folder, uint32_t rank, uint32_t part);

// Lists the ledgers in a run's folder, and ignores other files. Throws IoError.
Listing list_ledgers(const std::string& folder);

// Makes the folder for a new run, and returns its absolute path. Throws UsageError if the folder
// holds a ledger already; a caller that starts only one rank passes `rank`, and then only that
// rank's ledger counts. Throws IoError if the folder cannot be written.
std::string prepare_folder(const std::string& folder, std::optional<uint32_t> rank = {});

// Throws IoError: "Cannot <verb> <path>: <reason>. <next_step>".
[[noreturn]] void fail_on(int error, std::string_view verb, const std::string& path,
                          std::string_view next_step);

}  // namespace stoker::ledger

#include "stoker/ledger/folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "stoker/base/error.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"

namespace stoker::ledger {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "rank-";

std::string file_name(uint32_t rank, uint32_t part) {
  return part == 0 ? fmt::format("{}{}.ledger", kPrefix, rank)
                   : fmt::format("{}{}.{}.ledger", kPrefix, rank, part);
}

std::optional<std::pair<uint32_t, uint32_t>> rank_and_part(std::string_view name) {
  if (!name.starts_with(kPrefix)) return {};
  const auto rank = leading_integer<uint32_t>(name.substr(kPrefix.size()), 0);
  const auto part = leading_integer<uint32_t>(name.substr(name.find('.') + 1), 0);
  if (name != file_name(rank, part)) return {};
  return std::pair(rank, part);
}

}  // namespace

std::string ledger_path(const std::string& folder, uint32_t rank, uint32_t part) {
  return fs::path(folder) / file_name(rank, part);
}

Listing list_ledgers(const std::string& folder) {
  std::map<std::pair<uint32_t, uint32_t>, std::string> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (const auto place = rank_and_part(entry->path().filename().native())) {
      found[*place] = entry->path();
    }
  }
  if (error) {
    fail_on(error.value(), "list", folder, "Name a folder that `stoker run --record` has written.");
  }
  Listing listing;
  for (auto& [place, path] : found) listing[place.first].push_back(std::move(path));
  return listing;
}

std::string prepare_folder(const std::string& folder, std::optional<uint32_t> rank) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
    fail_on(error ? error.value() : errno, "record in", folder, "Choose another folder.");
  }
  const Listing listing = list_ledgers(folder);
  if (rank ? listing.contains(*rank) : !listing.empty()) {
    throw UsageError(
        fmt::format("{} already holds a ledger, which is never overwritten. Record each run, a "
                    "resumed one too, in a folder of its own.",
                    printable(folder)));
  }
  return fs::absolute(folder);
}

void fail_on(int error, std::string_view verb, const std::string& path,
             std::string_view next_step) {
  throw IoError::cannot(error, fmt::format("{} {}", verb, printable(path)), std::string(next_step));
}

}  // namespace stoker::ledger

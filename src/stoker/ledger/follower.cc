#include "stoker/ledger/follower.h"

#include <algorithm>
#include <filesystem>

#include "stoker/ledger/folder.h"

namespace stoker::ledger {

Follower::Follower(std::string folder_a, std::string folder_b)
    : folder_a_(std::move(folder_a)), folder_b_(std::move(folder_b)) {}

std::optional<uint64_t> Follower::poll() {
  std::error_code error;
  if (!std::filesystem::exists(folder_a_, error) || !std::filesystem::exists(folder_b_, error))
    return {};
  const Listing b = list_ledgers(folder_b_);
  for (const auto& [rank, parts] : list_ledgers(folder_a_)) {
    if (b.contains(rank)) ranks_.try_emplace(rank, parts.front(), b.at(rank).front());
  }
  std::optional<uint64_t> first;
  for (auto& [rank, pair] : ranks_) {
    if (pair.advance()) first = std::min(pair.position(), first.value_or(Pair::kNoLimit));
  }
  return first;
}

uint64_t Follower::equal_steps() const {
  uint64_t fewest = ranks_.empty() ? 0 : Pair::kNoLimit;
  for (const auto& [rank, pair] : ranks_) fewest = std::min(fewest, pair.equal_steps());
  return fewest;
}

}  // namespace stoker::ledger

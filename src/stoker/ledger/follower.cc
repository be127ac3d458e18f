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
  const Listing a = list_ledgers(folder_a_);
  const Listing b = list_ledgers(folder_b_);
  if (ranks_.empty()) {
    // How the runs are compared shows in rank 0's first step.
    const std::vector<Launch> launches_a = launches_of(a);
    const std::vector<Launch> launches_b = launches_of(b);
    for (const std::vector<Launch>* run : {&launches_a, &launches_b}) {
      if (run->empty() || !run->front().has_steps) return {};
    }
    is_joined_ = are_compared_joined(launches_a, launches_b);
    if (is_joined_ && !launches_a.front().missing_rank && !launches_b.front().missing_rank) {
      ranks_.try_emplace(0, launches_a.front().part, launches_b.front().part);
    }
  }
  for (const auto& [rank, parts] : a) {
    if (!is_joined_ && b.contains(rank)) {
      ranks_.try_emplace(rank, Part::of(parts.front()), Part::of(b.at(rank).front()));
    }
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

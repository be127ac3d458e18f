#include "stoker/watch/rank/rank_list.h"

#include <fmt/format.h>

#include <algorithm>

namespace stoker::watch {

RankList RankList::of(std::span<const int32_t> ranks) {
  RankList list;
  for (const int32_t rank : ranks) {
    Run* last = list.runs.empty() ? nullptr : &list.runs.back();
    if (last != nullptr && last->count == 1) last->step = rank - last->first;
    if (last != nullptr && rank == last->first + int64_t{last->count} * last->step) {
      ++last->count;
    } else {
      list.runs.push_back({rank, 1, 1});
    }
  }
  return list;
}

int32_t RankList::size() const {
  int32_t total = 0;
  for (const Run& run : runs) total += run.count;
  return total;
}

int32_t RankList::at(int32_t place) const {
  if (place < 0) return -1;
  for (const Run& run : runs) {
    if (place < run.count) return run.first + place * run.step;
    place -= run.count;
  }
  return -1;
}

std::vector<int32_t> RankList::ranks() const {
  std::vector<int32_t> all;
  for (const Run& run : runs) {
    for (int32_t i = 0; i < run.count; ++i) all.push_back(run.first + i * run.step);
  }
  return all;
}

bool RankList::lies_within(int32_t world_size) const {
  int64_t total = 0;
  return std::ranges::all_of(runs, [&](const Run& run) {
    const int64_t last = run.first + (int64_t{run.count} - 1) * run.step;
    total += run.count;
    return run.count > 0 && total <= world_size && std::min<int64_t>(run.first, last) >= 0 &&
           std::max<int64_t>(run.first, last) < world_size;
  });
}

std::string name_ranks(std::span<const int32_t> ranks) {
  constexpr size_t kMostParts = 6;
  if (ranks.empty()) return "no rank";
  std::vector<std::string> parts;
  for (size_t first = 0; first < ranks.size();) {
    if (parts.size() == kMostParts) {
      parts.push_back(fmt::format("{} more", ranks.size() - first));
      break;
    }
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last < first + 2) last = first;
    parts.push_back(last == first ? fmt::format("{}", ranks[first])
                                  : fmt::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += i + 1 == parts.size() ? " and " : ", ";
    text += parts[i];
  }
  return text;
}

}  // namespace stoker::watch

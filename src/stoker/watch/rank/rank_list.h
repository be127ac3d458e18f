#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "stoker/os/launcher.h"

namespace stoker::watch {

// Ranks in order, kept as arithmetic runs, since every member of a group lists all the others.
struct RankList {
  struct Run {
    int32_t first = 0;
    int32_t count = 0;
    int32_t step = 1;

    auto operator<=>(const Run&) const = default;
  };

  static RankList of(std::span<const int32_t> ranks);
  static RankList up_to(int32_t size) { return {{{0, size, 1}}}; }

  int32_t size() const;
  // The rank at that place in the list, or -1 if there is no such place.
  int32_t at(int32_t place) const;
  std::vector<int32_t> ranks() const;
  // Whether it lists at most `world_size` ranks, all below that.
  bool lies_within(int32_t world_size) const;

  auto operator<=>(const RankList&) const = default;

  std::vector<Run> runs{};
};

// Such as "rank 3" or "ranks 0-2, 5 and 9". Long lists are cut. `ranks` is sorted.
std::string name_ranks(std::span<const int32_t> ranks);

}  // namespace stoker::watch

#pragma once

#include <map>
#include <optional>
#include <string>

#include "stoker/ledger/pair.h"

namespace stoker::ledger {

// Tells early that two runs part, while either is still being written; compare_runs() then tells
// why. It follows each rank's first part, or the first launches where
// those are compared, and aligns nothing. For one thread.
class Follower {
 public:
  Follower(std::string folder_a, std::string folder_b);

  // Compares what has been written since the last call. Gives the lowest step seen to differ.
  // Throws as Reader::next does.
  std::optional<uint64_t> poll();
  // How many steps are equal on the rank that is furthest behind.
  uint64_t equal_steps() const;

 private:
  std::string folder_a_;
  std::string folder_b_;
  bool is_joined_ = false;
  std::map<uint32_t, Pair> ranks_;
};

}  // namespace stoker::ledger

// Compares the ledgers in two runs' folders, A and B. Memory does not grow with their length.
// Everything here throws IoError, DataError for a damaged ledger, and UsageError for a newer
// format.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "stoker/ledger/pair.h"
#include "stoker/ledger/report.h"

namespace stoker::ledger {

struct CompareOptions {
  // Whether a run that starts from the weights of a later step of the other counts as resumed.
  bool align = true;
  // Called every so often with a rank and the step reached.
  std::function<void(uint32_t, uint64_t)> on_progress;
};

// For runs that have ended, in any way. One that is shorter is identical only if it was stopped at
// a limit on its steps.
Report compare_runs(const std::string& folder_a, const std::string& folder_b,
                    const CompareOptions& options = {});

// Tells early that two runs part, while either is still being written; compare_runs() then tells
// why. It follows each rank's first part, and aligns nothing. For one thread.
class Follower {
 public:
  Follower(std::string folder_a, std::string folder_b);

  // Compares what has been written since the last call. Gives the lowest step seen to differ.
  std::optional<uint64_t> poll();
  // On the rank that is furthest behind.
  uint64_t equal_steps() const;

 private:
  std::string folder_a_;
  std::string folder_b_;
  std::map<uint32_t, Pair> ranks_;
};

}  // namespace stoker::ledger

// Compares the ledgers in two runs' folders, A and B. Memory does not grow with their length.
// Everything here throws IoError, DataError for a damaged ledger, and UsageError for a newer
// format.
#pragma once

#include <functional>
#include <string>

#include "stoker/ledger/report.h"

namespace stoker::ledger {

struct CompareOptions {
  // Whether a run that starts from the weights of a later step of the other counts as resumed.
  bool align = true;
  // Called every so often with a rank and the step reached.
  std::function<void(uint32_t, uint64_t)> on_progress;
};

// Compares two runs that have ended, in any way. A run that is shorter than the other counts as
// identical only if it was stopped at a limit on its steps. Runs on other numbers of ranks are
// compared by their global batches, if both use stoker.ddp.MicroBatches.
Report compare_runs(const std::string& folder_a, const std::string& folder_b,
                    const CompareOptions& options = {});

}  // namespace stoker::ledger

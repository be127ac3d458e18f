#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "stoker/loader/pipeline/replacement.h"

namespace stoker {

// The bad files that one loader has met, over all its passes. For one thread at a time.
class BadFileLog {
 public:
  // Some dirt is usual, and a small dataset should not fail for a file or two. Beyond this, a copy
  // or a download has gone wrong.
  static constexpr double kUsualShare = 0.01;
  static constexpr uint64_t kUsualCount = 10;

  // True the first time that it gets a file.
  bool add(const BadFile& file);
  // In the order in which they came.
  const std::vector<BadFile>& files() const { return files_; }

  // Throws DataError if they are more than `most_share` of the dataset, or without one, more than
  // both kUsualShare and kUsualCount.
  void check_share(uint64_t dataset_size, std::optional<double> most_share) const;

 private:
  std::vector<BadFile> files_;
  std::unordered_set<std::string> names_;
};

}  // namespace stoker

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
  // The default limit on bad files. A few are usual, and a small dataset should not fail for one or
  // two. More than this means that a copy or a download has gone wrong.
  static constexpr double kUsualShare = 0.01;
  static constexpr uint64_t kUsualCount = 10;

  // Records the file. False if it was recorded before.
  bool add(const BadFile& file);
  // The bad files, in the order in which they were first added.
  const std::vector<BadFile>& files() const { return files_; }

  // Throws DataError if the bad files are more than `most_share` of the dataset. Without that
  // argument, it throws if they exceed both kUsualShare and kUsualCount.
  void check_share(uint64_t dataset_size, std::optional<double> most_share) const;

 private:
  std::vector<BadFile> files_;
  std::unordered_set<std::string> names_;
};

}  // namespace stoker

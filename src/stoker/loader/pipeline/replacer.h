#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "stoker/dataset/dataset.h"
#include "stoker/loader/pipeline/batch.h"

namespace stoker {

// Draws another sample in place of one with bad content. The choice depends only on the row's key
// and on which images are bad; changing it changes users' batches. Any thread may call it.
class Replacer {
 public:
  // Where nine images in ten are bad, this many tries still fail only once in 37,000 rows.
  static constexpr int kMostTries = 100;

  // A row that Dataset::decode failed on, although it checked the whole file.
  struct Failure {
    size_t row;
    uint64_t index;
    Key key;
    std::exception_ptr error;
    // If there are any, they take the place of the candidates.
    std::span<const uint64_t> substitutes = {};
  };

  // Substitutes come from `candidates`, or if there are none from the whole dataset.
  explicit Replacer(std::vector<uint64_t> candidates = {}) : candidates_(std::move(candidates)) {}

  // Reads and draws a substitute with the row's key. Rethrows the failure unless it is about the
  // content, and throws a substitute's likewise. Throws DataError if it finds none that is sound,
  // or once `is_cancelled`.
  Replacement replace(const Dataset& dataset, const Failure& failure,
                      const std::function<void(Canvas&)>& use,
                      const std::function<bool()>& is_cancelled) const;

 private:
  std::vector<uint64_t> candidates_;
};

// Those of one batch, gathered from any threads.
class Replacements {
 public:
  void add(Replacement replacement);
  // Once, after the last add(). Puts them into `request`, and returns them by row.
  std::vector<Replacement> apply_to(BatchRequest& request);

 private:
  std::mutex mutex_;
  std::vector<Replacement> found_;  // guarded by mutex_
};

}  // namespace stoker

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

  // A row that could not be decoded, with `check_whole_file` set.
  struct Failure {
    size_t row;
    uint64_t index;
    Key key;
    std::exception_ptr error;
    // If not empty, the substitute comes from these samples and not from the replacer's candidates.
    std::span<const uint64_t> substitutes = {};
  };

  // Substitutes come from `candidates`, or if there are none from the whole dataset.
  explicit Replacer(std::vector<uint64_t> candidates = {}) : candidates_(std::move(candidates)) {}

  // Reads a substitute, and passes its index and bytes to `decode`. Rethrows the failure's error,
  // or a substitute's, unless that error is about bad content. Throws DataError if it finds no
  // sound substitute, or once `is_cancelled` returns true.
  Replacement replace(const Dataset& dataset, const Failure& failure,
                      const std::function<void(uint64_t index, ByteView stored)>& decode,
                      const std::function<bool()>& is_cancelled) const;

 private:
  std::vector<uint64_t> candidates_;
};

// Collects the replacements of one batch from any threads.
class Replacements {
 public:
  void add(Replacement replacement);
  // Puts the substitutes into `request`, and returns the replacements in row order. Call it once,
  // after the last add().
  std::vector<Replacement> apply_to(BatchRequest& request);

 private:
  std::mutex mutex_;
  std::vector<Replacement> found_;  // guarded by mutex_
};

}  // namespace stoker

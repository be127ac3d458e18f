#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/math/random.h"

namespace stoker {

// All that decides a batch, besides the dataset and the transform. A vector has an entry a row.
struct BatchRequest {
  std::vector<uint64_t> indices;
  std::vector<Key> keys;
  std::vector<uint8_t> valid;  // 0 for padding and replacements
  // The key for random steps that act on the whole batch.
  Key key = {};
  // How many rows of the global batch are not padding. Those rows come first, in rank order.
  uint64_t global_valid = 0;
  // Groups of neighbouring samples that this batch and the next few will need, so that each group
  // can be read in one request. They affect only speed.
  std::vector<std::vector<uint64_t>> runs = {};
  // The only samples that may replace a bad image of this batch. If empty, the Replacer chooses.
  std::vector<uint64_t> substitutes = {};

  size_t size() const { return indices.size(); }
};

// For each row of a request, what the store's read() gave in another process, if it was read there.
using StoredRows = std::vector<std::optional<Bytes>>;

}  // namespace stoker

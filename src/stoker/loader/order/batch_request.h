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
  // For what is done to the batch as a whole.
  Key key = {};
  // The rows of the global batch that are no padding. They come first, in the order of the ranks.
  uint64_t global_valid = 0;
  // Only for speed: neighbours that this batch and the next few will need, and that are worth
  // reading at once.
  std::vector<std::vector<uint64_t>> runs = {};
  // If there are any, only these samples may replace a bad image of this batch.
  std::vector<uint64_t> substitutes = {};

  size_t size() const { return indices.size(); }
};

// For each row of a request, what the store's read() gave in another process, if it was read there.
using StoredRows = std::vector<std::optional<Bytes>>;

}  // namespace stoker

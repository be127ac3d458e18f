#pragma once

#include <cstdint>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/loader/pipeline/buffer_pool.h"
#include "stoker/loader/pipeline/replacement.h"
#include "stoker/loader/pipeline/sample.h"
#include "stoker/math/random.h"
#include "stoker/transform/tensor_format.h"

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

// Samples of one shape, one after another.
struct ImageStack {
  Buffer pixels;
  Shape shape;
  TensorFormat format;
};

// Owns its memory, and may outlive everything that made it.
struct Batch {
  BatchRequest request;
  ImageStack images;            // if the output is stacked
  std::vector<Sample> samples;  // if it is not
  Bytes labels;                 // the rows of the dataset's Labels
  // By row. `request` has their indices in place of the bad ones, and they are not valid there.
  std::vector<Replacement> replacements = {};
};

}  // namespace stoker

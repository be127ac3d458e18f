#pragma once

#include <cstdint>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/base/random.h"
#include "stoker/loader/buffer_pool.h"
#include "stoker/transform/tensor_format.h"

namespace stoker {

// All that decides a batch, besides the dataset and the transform. One entry a row in each vector.
struct BatchRequest {
  std::vector<uint64_t> indices;
  std::vector<Key> keys;
  std::vector<uint8_t> valid;  // 0 for padding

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
  ImageStack images;
  Bytes labels;  // the rows of the dataset's Labels
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/loader/order/batch_request.h"
#include "stoker/loader/pipeline/buffer_pool.h"
#include "stoker/loader/pipeline/replacement.h"
#include "stoker/loader/pipeline/sample.h"
#include "stoker/transform/tensor_format.h"

namespace stoker {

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

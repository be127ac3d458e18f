#pragma once

#include <cstdint>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/dataset/decode/decode_record.h"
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

// A finished batch. It owns its memory, and may outlive everything that made it.
struct Batch {
  BatchRequest request;
  ImageStack images;            // if the output is stacked
  std::vector<Sample> samples;  // if the output is not stacked
  Bytes labels;                 // the rows of the dataset's Labels
  // The bad images that were replaced, in row order. In those rows `request` has the index of the
  // substitute, and is marked as not valid.
  std::vector<Replacement> replacements = {};
  // For each row, the fields of its sample that are not in `images`, `samples` or `labels`.
  std::vector<Record> records = {};
};

}  // namespace stoker

#include "stoker/loader/dataset.h"

#include <fmt/core.h>

namespace stoker {

Dataset::Dataset(std::shared_ptr<const ImageStore> images, Labels labels,
                 std::shared_ptr<const Transform> transform)
    : images_(std::move(images)), labels_(std::move(labels)), transform_(std::move(transform)) {
  if (labels_.size() != images_->size()) {
    throw UsageError(
        fmt::format("There are {} images but {} labels. Give one label for each image.",
                    images_->size(), labels_.size()));
  }
}

void Dataset::check_index(uint64_t index) const {
  if (index >= size()) {
    throw UsageError(fmt::format("There is no sample {} in a dataset of {}.", index, size()));
  }
}

Sample load_sample(const Dataset& dataset, uint64_t index, Key key) {
  dataset.check_index(index);
  Bytes bytes;
  dataset.images()->read(index, bytes);
  Sample sample;
  dataset.draw(index, bytes.view(), key, [&](Canvas& canvas) {
    sample = {Bytes(canvas.shape().elements() * size_of(canvas.dtype())), canvas.shape(),
              canvas.dtype(), canvas.is_tensor()};
    canvas.write(sample.pixels.data(), {.dtype = sample.dtype, .channels_last = !sample.is_tensor});
  });
  return sample;
}

}  // namespace stoker

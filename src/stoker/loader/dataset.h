#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "stoker/dataset/image_store.h"
#include "stoker/dataset/labels.h"
#include "stoker/loader/sample.h"
#include "stoker/transform/transform.h"

namespace stoker {

// Images, their labels and what is done to them. Immutable; copies share all three.
class Dataset {
 public:
  // Throws UsageError unless there is one label for each image.
  Dataset(std::shared_ptr<const ImageStore> images, Labels labels,
          std::shared_ptr<const Transform> transform);

  // One after another, each with its own transform. Throws UsageError if there is none, or if their
  // labels differ in type or shape.
  static Dataset concatenate(const std::vector<Dataset>& parts);
  // Throws UsageError for an index that is not below size().
  Dataset subset(const std::vector<uint64_t>& indices) const;

  uint64_t size() const { return labels_.size(); }
  const std::shared_ptr<const ImageStore>& images() const { return images_; }
  const Labels& labels() const { return labels_; }

  // Throws UsageError unless it is below size().
  void check_index(uint64_t index) const;

  // Opens the `bytes` that the store's read() gave, and calls `use` with the transformed canvas.
  // Errors of the image and of the transform, also those inside `use`, leave with the file's name.
  template <class Use>
  void draw(uint64_t index, ByteView bytes, Key key, const Use& use) const {
    try {
      Canvas canvas(images_->open(index, bytes));
      transform_of_(index).apply(canvas, key);
      use(canvas);
    } catch (const ImageError& error) {
      throw images_->explain(index, error);
    } catch (const UsageError& error) {
      throw UsageError(images_->name(index) + ": " + error.what());
    }
  }

 private:
  using TransformOf = std::function<const Transform&(uint64_t index)>;

  Dataset(TransformOf transform_of, std::shared_ptr<const ImageStore> images, Labels labels);

  std::shared_ptr<const ImageStore> images_;
  Labels labels_;
  TransformOf transform_of_;
};

// Reads and decodes on the calling thread.
Sample load_sample(const Dataset& dataset, uint64_t index, Key key);

}  // namespace stoker

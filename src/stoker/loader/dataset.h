#pragma once

#include <cstdint>
#include <memory>

#include "stoker/dataset/image_store.h"
#include "stoker/dataset/labels.h"
#include "stoker/transform/transform.h"

namespace stoker {

// Images, their labels and what is done to them. Immutable; copies share all three.
class Dataset {
 public:
  // Throws UsageError unless there is one label for each image.
  Dataset(std::shared_ptr<const ImageStore> images, Labels labels,
          std::shared_ptr<const Transform> transform);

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
      transform_->apply(canvas, key);
      use(canvas);
    } catch (const ImageError& error) {
      throw images_->explain(index, error);
    } catch (const UsageError& error) {
      throw UsageError(images_->name(index) + ": " + error.what());
    }
  }

 private:
  std::shared_ptr<const ImageStore> images_;
  Labels labels_;
  std::shared_ptr<const Transform> transform_;
};

// One image as torchvision would leave it: channels first if it is a tensor, else channels last.
struct Sample {
  Bytes pixels;
  Shape shape;
  DType dtype = DType::kUint8;
  bool is_tensor = false;
};

// Reads and decodes on the calling thread.
Sample load_sample(const Dataset& dataset, uint64_t index, Key key);

}  // namespace stoker

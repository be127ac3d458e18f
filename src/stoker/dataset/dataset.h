#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "stoker/dataset/out_of_resources.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/loader/pipeline/sample.h"
#include "stoker/transform/transform.h"

namespace stoker {

// Images, their labels and what is done to them. Immutable; copies share all three.
class Dataset {
 public:
  // With `exif_transpose` the transform gets each image upright. Throws UsageError unless there is
  // one label for each image.
  Dataset(std::shared_ptr<const SampleStore> images, Labels labels,
          std::shared_ptr<const Transform> transform, bool exif_transpose = false);

  // One after another, each with its own transform. Throws UsageError if there is none, or if their
  // labels differ in type or shape.
  static Dataset concatenate(const std::vector<Dataset>& parts);
  // Throws UsageError for an index that is not below size().
  Dataset subset(const std::vector<uint64_t>& indices) const;

  uint64_t size() const { return labels_.size(); }
  const std::shared_ptr<const SampleStore>& images() const { return images_; }
  const Labels& labels() const { return labels_; }

  // Throws UsageError unless it is below size().
  void check_index(uint64_t index) const;

  // Opens the `bytes` that the store's read() gave, and calls `use` with the transformed canvas.
  // Errors of the image and of the transform, also those inside `use`, leave with the file's name.
  // Damage below the crop shows for certain only with `check_whole_file`.
  template <class Use>
  void decode(uint64_t index, ByteView bytes, Key key, const Use& use,
              bool check_whole_file = false) const {
    try {
      const Preprocessing preprocessing = preprocessing_of_(index);
      Canvas canvas(open(index, bytes, preprocessing, check_whole_file));
      preprocessing.transform.apply(canvas, key);
      use(canvas);
    } catch (const ImageError& error) {
      throw images_->explain(index, error);
    } catch (const UsageError& error) {
      throw UsageError(images_->name(index) + ": " + error.what());
    } catch (const std::bad_alloc&) {
      throw MemoryShortage::for_image(images_->name(index));
    }
  }

 private:
  struct Preprocessing {
    const Transform& transform;
    bool exif_transpose;
  };
  using PreprocessingOf = std::function<Preprocessing(uint64_t index)>;

  Dataset(PreprocessingOf preprocessing_of, std::shared_ptr<const SampleStore> images,
          Labels labels);

  std::unique_ptr<Source> open(uint64_t index, ByteView bytes, const Preprocessing& preprocessing,
                               bool check_whole_file) const;

  std::shared_ptr<const SampleStore> images_;
  Labels labels_;
  PreprocessingOf preprocessing_of_;
};

// Reads and decodes on the calling thread.
Sample load_sample(const Dataset& dataset, uint64_t index, Key key);

}  // namespace stoker

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/decode/decode_record.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/sample_store.h"

namespace stoker {

// Images, their labels and what is done to them. Immutable; copies share all three.
class Dataset {
 public:
  // With `exif_transpose` the transform gets each image upright. Throws UsageError unless there is
  // one label for each image.
  Dataset(std::shared_ptr<const SampleStore> images, Labels labels,
          std::shared_ptr<const Transform> transform, bool exif_transpose = false);

  // Joins datasets end to end; each keeps its own transform. Throws UsageError if there is none, or
  // if their labels differ in type or shape.
  static Dataset concatenate(const std::vector<Dataset>& parts);
  // Throws UsageError for an index that is not below size().
  Dataset subset(const std::vector<uint64_t>& indices) const;

  uint64_t size() const { return labels_.size(); }
  const std::shared_ptr<const SampleStore>& images() const { return images_; }
  const Labels& labels() const { return labels_; }

  // Throws UsageError unless `index` is below size().
  void check_index(uint64_t index) const;

  // The plan for a sample's image. It is valid while any copy of the dataset lives.
  DecodePlan plan(uint64_t index, Key key, bool check_whole_file) const {
    const auto [transform, exif_transpose] = preprocessing_of_(index);
    return {transform, key, exif_transpose, check_whole_file};
  }

  // Decodes the bytes that the store's read() gave for the sample, on the calling thread. Passes
  // the transformed canvas to `use`, if the sample has a main image, and returns its other fields.
  // Errors of the image and of the transform, also those inside `use`, leave with the file's name.
  Record decode(uint64_t index, ByteView stored, Key key, const std::function<void(Canvas&)>& use,
                bool check_whole_file = false) const;

  // The plan for a sample's other fields.
  RecordPlan record_plan(uint64_t index, bool decodes, bool checks) const;

 private:
  struct Preprocessing {
    const Transform& transform;
    bool exif_transpose;
  };
  using PreprocessingOf = std::function<Preprocessing(uint64_t index)>;

  Dataset(PreprocessingOf preprocessing_of, std::shared_ptr<const SampleStore> images,
          Labels labels);

  std::shared_ptr<const SampleStore> images_;
  Labels labels_;
  PreprocessingOf preprocessing_of_;
};

}  // namespace stoker

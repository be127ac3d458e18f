#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/record/field_choice.h"
#include "stoker/dataset/record/field_numbers.h"
#include "stoker/dataset/record/record_store.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/dataset/store/name_table.h"

namespace stoker {

// What a pack takes from its source besides the store.
struct PackContents {
  // The fields that Shards is to take from the pack unless its user chooses others.
  std::string image_field = {};
  std::string label_field = {};
  // If false, the labels that come with the store mean nothing, and the pack leaves them out.
  bool has_label_table = true;
  // If not empty: a label for each sample, to keep in a field of its own. It has `labels_type`.
  std::vector<std::string> labels = {};
  FieldType labels_type = FieldType::kText;
};

// The members that a pack keeps of each sample of a store. Immutable.
class PackSource {
 public:
  struct Sample {
    const RecordTable& table;
    uint64_t row;
    Members members;
    std::vector<uint16_t> fields;  // of each member, among fields()
    // The place of the image that contents() names, if it names one and the sample has it.
    std::optional<size_t> chosen = {};
  };

  // Throws DataError as FieldNumbers does.
  PackSource(std::shared_ptr<const SampleStore> store, const Labels& labels, PackContents contents);

  uint64_t size() const { return store_->size(); }
  const SampleStore& store() const { return *store_; }
  const PackContents& contents() const { return contents_; }
  // Empty if each sample is an image with its label in the table. Such a pack has version 1.
  const Fields& fields() const { return fields_; }
  // The field of contents().labels, if there are any.
  uint16_t labels_field() const { return static_cast<uint16_t>(fields_.size() - 1); }
  // Whether some sample has several images, and contents() does not single one out.
  bool has_doubtful_images() const { return has_several_images_ && contents_.image_field.empty(); }

  // For each sample, its key if there are fields, and else its image's path.
  NameTable names() const;
  Sample sample(uint64_t index) const;

 private:
  // A store that holds some of the samples.
  struct Part {
    const RecordTable* table = nullptr;
    const RecordStore* records = nullptr;  // null for a store of single images
    std::shared_ptr<const RecordTable> adapter = {};
    std::vector<uint16_t> fields = {};  // for each of the table's
  };

  Part& part_of(const SampleStore& store, FieldNumbers& numbers);

  std::shared_ptr<const SampleStore> store_;
  PackContents contents_;
  std::map<const SampleStore*, Part> parts_;
  Fields fields_;
  FieldRanks chosen_image_;
  bool has_several_images_ = false;
};

}  // namespace stoker

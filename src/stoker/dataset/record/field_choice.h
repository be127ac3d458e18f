// Which of a sample's fields the user wants, and for what.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset/record/record_table.h"

namespace stoker {

// "jpg;png" takes the first field that a sample has.
struct FieldChoice {
  enum class Use : uint8_t {
    kImages,   // an image and a label for each sample
    kRecords,  // whatever fields a sample has
    // Like kRecords, to pack or verify. It also finds what is wrong with images and labels, but
    // does not insist on a choice among the fields.
    kWhole,
  };

  // The two parts of `label`.
  std::string_view label_fields() const {
    return std::string_view(label).substr(0, label.find(':'));
  }
  std::string_view json_key() const {
    return std::string_view(label).substr(std::min(label_fields().size() + 1, label.size()));
  }

  // If empty: the field that is an image's extension, or the column of images.
  std::string image = {};
  // "json:key" is a value inside a JSON object. If empty: "cls", or a table's column of classes.
  std::string label = {};
  bool has_labels = true;
  Use use = Use::kImages;
  // Whether each label must keep the type that its field gives it: "007" a text, [1, 2] a list.
  bool keeps_label_types = false;
};

// The user's preference among the fields of one index.
class FieldRanks {
 public:
  FieldRanks() = default;
  // `choices` is a list like "jpg;png". A member's field may have any case, and a leading dot.
  FieldRanks(const Fields& fields, std::string_view choices);

  static FieldRanks for_image(const Fields& fields, const FieldChoice& choice);
  static FieldRanks for_label(const Fields& fields, const FieldChoice& choice);
  // Any image, the first one first.
  static FieldRanks for_any_image(const Fields& fields);

  bool has(uint32_t field) const { return field < ranks_.size() && ranks_[field] != kUnwanted; }
  bool has_any() const;
  // The fields that these leave out.
  FieldRanks others(const Fields& fields) const;
  // The preferred one among the members, or null.
  const Member* pick(const Members& members) const;

 private:
  static constexpr size_t kUnwanted = SIZE_MAX;

  std::vector<size_t> ranks_;
};

}  // namespace stoker

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/dataset/record/field_info.h"
#include "stoker/dataset/store/labels.h"

namespace stoker {

// A label as WebDataset's readers decode it. Stoker reads a pack's labels from its index.
struct LabelMember {
  std::string_view extension;  // "cls" for an int64, in decimal; "npy", NumPy's format, for others
  std::string content;
};

LabelMember label_member(const Labels& labels, uint64_t index);

struct ParsedLabel {
  enum class Kind : uint8_t {
    kNumbers,
    kText,
    kGap,    // nothing, or JSON's null
    kOther,  // sound, but neither text nor a number or a vector
    kBad,
  };

  Kind kind = Kind::kOther;
  std::optional<Labels> numbers = {};  // a table of one label
  // Unless it is numbers: the rest of a sentence that starts with the member's name, without the
  // full stop.
  std::string problem = {};
};

// False where the field's type tells that its labels are kOther.
bool may_hold_numbers(const FieldInfo& field, std::string_view json_key);

// Whether the labels that were parsed from this field are just what decoding it gives.
bool keep_their_type(const Labels& numbers, const FieldInfo& field, std::string_view json_key);

// Parses a member as numbers, if it can: NumPy's format, or UTF-8 text that holds a number or a
// JSON array of numbers. With a `json_key`, the label is that value of a JSON object. Integers are
// int64 and other numbers float64. A field "cls" allows one whole number only.
ParsedLabel parse_label(ByteView content, const FieldInfo& field, std::string_view json_key);

// Like parse_label(), but calls `content` only if the member's `size` suits a label.
ParsedLabel read_label(const FieldInfo& field, std::string_view json_key, uint64_t size,
                       const std::function<ByteView()>& content);

// What keeps the content from being decoded as its type, unless that is an image: the rest of a
// sentence as above, or nothing.
std::string fault_in_field(ByteView content, FieldType type);

}  // namespace stoker

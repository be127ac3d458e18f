#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stoker/dataset/store/labels.h"

namespace stoker {

// A label as WebDataset's readers decode it. Stoker reads a pack's labels from its index.
struct LabelMember {
  std::string_view extension;  // "cls" for an int64, in decimal; "npy", NumPy's format, for others
  std::string content;
};

LabelMember label_member(const Labels& labels, uint64_t index);

// The largest member that is read as a label.
constexpr uint64_t kMaxLabelBytes = uint64_t{16} << 20;

// Reads a tar's member as a table of one label: NumPy's format, or UTF-8 text that holds a number
// or a JSON array of numbers. With a `json_key`, it is that value of a JSON object. Integers are
// int64 and other numbers float64; `is_class` allows one whole number only. Throws a DataError
// whose text is the rest of a sentence that starts with the member's name, without the full stop.
Labels parse_label(ByteView content, std::string_view json_key, bool is_class);

}  // namespace stoker

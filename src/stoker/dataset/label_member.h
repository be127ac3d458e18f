#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stoker/dataset/labels.h"

namespace stoker {

// A label as WebDataset's readers decode it. Stoker itself reads labels from the index.
struct LabelMember {
  std::string_view extension;  // "cls" for an int64, in decimal; "npy", NumPy's format, for others
  std::string content;
};

LabelMember label_member(const Labels& labels, uint64_t index);

}  // namespace stoker

#include "stoker/dataset/label_member.h"

#include <fmt/core.h>

#include <utility>

namespace stoker {

LabelMember label_member(const Labels& labels, uint64_t index) {
  const ByteView row = labels.row(index);
  if (labels.dtype() == DType::kInt64 && labels.shape().empty()) {
    return {"cls", std::to_string(load<int64_t>(row.data()))};
  }

  // NumPy's letter for a type is the first of its name: "float32" is "f4".
  const std::string description = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}", name_of(labels.dtype())[0],
      size_of(labels.dtype()), labels.shape().empty() ? "" : fmt::format("{},", labels.shape()[0]));
  // Version 1.0, and 118 bytes of description, which put the numbers at byte 128.
  using namespace std::string_literals;
  std::string content = "\x93NUMPY\x01\x00\x76\x00"s + fmt::format("{:117}\n", description);
  content += as_text(row);
  return {"npy", std::move(content)};
}

}  // namespace stoker

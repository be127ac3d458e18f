#pragma once

#include <cstdint>
#include <vector>

#include "stoker/dataset/store/labels.h"

namespace stoker {

// Collects labels whose type is not known beforehand.
class LabelColumn {
 public:
  // int64 and float64 mix, as float64. For any other difference from the labels so far it adds
  // nothing, and returns false.
  bool add(const Labels& labels);

  Labels finish() const;

 private:
  DType dtype_ = DType::kInt64;
  std::vector<int64_t> shape_;
  Bytes rows_;
};

}  // namespace stoker

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/base/dtype.h"

namespace stoker {

// A label for each sample, all of one type and shape, in a flat table. Immutable; copies share it.
class Labels {
 public:
  // `shape` is that of one label: empty for a number, {n} for a vector. `rows` holds the labels one
  // after another. Throws UsageError for another shape, for bfloat16 and for a partial row.
  Labels(DType dtype, std::vector<int64_t> shape, Bytes rows);

  // Makes labels of one int64 for each sample.
  static Labels of_classes(std::span<const int64_t> class_indices);

  uint64_t size() const { return rows_->size() / row_size_; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  // The size of one label in bytes. Never 0.
  size_t row_size() const { return row_size_; }

  // The views from row() and rows() are valid while any copy of the Labels lives.
  ByteView row(uint64_t index) const { return rows().subspan(index * row_size_, row_size_); }
  ByteView rows() const { return rows_->view(); }
  // Copies the labels at these indices, each of which is below size().
  Bytes gather(std::span<const uint64_t> indices) const;

 private:
  DType dtype_;
  std::vector<int64_t> shape_;
  size_t row_size_;
  std::shared_ptr<const Bytes> rows_;
};

// Whether each label is an int64 below `class_count`. With no classes, any labels fit.
bool labels_fit_classes(const Labels& labels, uint64_t class_count);

}  // namespace stoker

#include "stoker/dataset/store/labels.h"

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "stoker/base/error.h"

namespace stoker {
namespace {

size_t checked_row_size(DType dtype, const std::vector<int64_t>& shape) {
  if (dtype == DType::kBFloat16) throw UsageError("Labels cannot be bfloat16. Use float32.");
  if (shape.size() > 1) {
    throw UsageError(fmt::format(
        "A label is a number or a vector, but these have {} dimensions each. Flatten them.",
        shape.size()));
  }
  const int64_t length = shape.empty() ? 1 : shape[0];
  if (length < 1 || length > std::numeric_limits<int32_t>::max()) {
    throw UsageError(fmt::format("A label cannot be a vector of {} numbers.", length));
  }
  return static_cast<size_t>(length) * size_of(dtype);
}

}  // namespace

Labels::Labels(DType dtype, std::vector<int64_t> shape, Bytes rows)
    : dtype_(dtype),
      shape_(std::move(shape)),
      row_size_(checked_row_size(dtype_, shape_)),
      rows_(std::make_shared<const Bytes>(std::move(rows))) {
  if (rows_->size() % row_size_ != 0) {
    throw UsageError(fmt::format("{} bytes are no whole number of labels of {} bytes each.",
                                 rows_->size(), row_size_));
  }
}

Labels Labels::of_classes(std::span<const int64_t> class_indices) {
  return {DType::kInt64, {}, Bytes(raw_rows(class_indices))};
}

Bytes Labels::gather(std::span<const uint64_t> indices) const {
  Bytes rows(indices.size() * row_size_);
  for (size_t i = 0; i < indices.size(); ++i) {
    std::memcpy(rows.data() + i * row_size_, row(indices[i]).data(), row_size_);
  }
  return rows;
}

bool labels_fit_classes(const Labels& labels, uint64_t class_count) {
  if (class_count == 0) return true;
  if (labels.dtype() != DType::kInt64 || !labels.shape().empty()) return false;
  const ByteView rows = labels.rows();
  for (size_t at = 0; at < rows.size(); at += sizeof(uint64_t)) {
    if (load<uint64_t>(&rows[at]) >= class_count) return false;
  }
  return true;
}

}  // namespace stoker

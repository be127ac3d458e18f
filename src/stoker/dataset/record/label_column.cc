#include "stoker/dataset/record/label_column.h"

namespace stoker {
namespace {

void make_real(std::span<uint8_t> integers) {
  for (size_t i = 0; i < integers.size(); i += sizeof(int64_t)) {
    store(&integers[i], static_cast<double>(load<int64_t>(&integers[i])));
  }
}

}  // namespace

bool LabelColumn::add(const Labels& labels) {
  if (labels.size() == 0) return true;
  if (rows_.empty()) {
    dtype_ = labels.dtype();
    shape_ = labels.shape();
  }
  const auto mixes = [](DType dtype) { return dtype == DType::kInt64 || dtype == DType::kFloat64; };
  if (labels.shape() != shape_ ||
      (labels.dtype() != dtype_ && !(mixes(dtype_) && mixes(labels.dtype())))) {
    return false;
  }
  const size_t start = rows_.size();
  rows_.append(labels.rows());
  if (labels.dtype() == dtype_) return true;
  make_real(dtype_ == DType::kInt64 ? rows_.span().first(start) : rows_.span().subspan(start));
  dtype_ = DType::kFloat64;
  return true;
}

Labels LabelColumn::finish() const { return {dtype_, shape_, Bytes(rows_.view())}; }

}  // namespace stoker

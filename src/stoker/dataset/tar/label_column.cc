#include "stoker/dataset/tar/label_column.h"

#include <fmt/format.h>

#include <string>

#include "stoker/base/error.h"

namespace stoker {
namespace {

std::string describe(DType dtype, const std::vector<int64_t>& shape) {
  return shape.empty() ? fmt::format("one {}", name_of(dtype))
                       : fmt::format("a vector of {} {}", shape[0], name_of(dtype));
}

void make_real(std::span<uint8_t> integers) {
  for (size_t i = 0; i < integers.size(); i += sizeof(int64_t)) {
    store(&integers[i], static_cast<double>(load<int64_t>(&integers[i])));
  }
}

}  // namespace

void LabelColumn::add(const Labels& labels) {
  if (labels.size() == 0) return;
  if (rows_.empty()) {
    dtype_ = labels.dtype();
    shape_ = labels.shape();
  }
  const auto mixes = [](DType dtype) { return dtype == DType::kInt64 || dtype == DType::kFloat64; };
  if (labels.shape() != shape_ ||
      (labels.dtype() != dtype_ && !(mixes(dtype_) && mixes(labels.dtype())))) {
    throw DataError(fmt::format("has {} as a label, but the labels before it are {} each",
                                describe(labels.dtype(), labels.shape()),
                                describe(dtype_, shape_)));
  }
  const size_t start = rows_.size();
  rows_.append(labels.rows());
  if (labels.dtype() == dtype_) return;
  make_real(dtype_ == DType::kInt64 ? rows_.span().first(start) : rows_.span().subspan(start));
  dtype_ = DType::kFloat64;
}

Labels LabelColumn::finish() const { return {dtype_, shape_, Bytes(rows_.view())}; }

}  // namespace stoker

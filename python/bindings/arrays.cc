#include "arrays.h"

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include "stoker/base/error.h"

namespace stoker {
namespace {

nb::dlpack::dtype_code kind_of(DType dtype) {
  using Kind = nb::dlpack::dtype_code;
  switch (dtype) {
    case DType::kBool:
      return Kind::Bool;
    case DType::kUint8:
      return Kind::UInt;
    case DType::kFloat16:
    case DType::kFloat32:
    case DType::kFloat64:
      return Kind::Float;
    default:
      return Kind::Int;
  }
}

}  // namespace

DType parse_dtype(std::string_view name) {
  if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  throw UsageError(fmt::format("Stoker has no dtype {}.", name));
}

nb::object wrap_array(void* data, DType dtype, const std::vector<size_t>& shape, nb::handle owner,
                      const std::vector<int64_t>& strides) {
  const nb::dlpack::dtype type{static_cast<uint8_t>(kind_of(dtype)),
                               static_cast<uint8_t>(8 * size_of(dtype)), 1};
  return nb::cast(nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner,
                                         strides.empty() ? nullptr : strides.data(), type));
}

}  // namespace stoker

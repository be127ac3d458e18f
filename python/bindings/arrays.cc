#include "arrays.h"

#include <fmt/format.h>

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

nb::tuple wrap_sample(Sample sample) {
  std::vector<size_t> shape = {static_cast<size_t>(sample.shape.height),
                               static_cast<size_t>(sample.shape.width)};
  shape.insert(sample.is_tensor ? shape.begin() : shape.end(), sample.shape.channels);
  uint8_t* pixels = sample.pixels.data();
  return nb::make_tuple(wrap_array(pixels, sample.dtype, shape, owner_of(std::move(sample.pixels))),
                        sample.is_tensor);
}

std::shared_ptr<PyObject> share(nb::handle object) {
  const auto release = [](PyObject* held) {
    if (!nb::is_alive()) return;
    if (PyGILState_Check() != 0) return Py_DecRef(held);
    // Waiting for the GIL could deadlock, so Python's main thread does it. If its queue is full,
    // the object leaks.
    Py_AddPendingCall(
        [](void* pending) {
          Py_DecRef(static_cast<PyObject*>(pending));
          return 0;
        },
        held);
  };
  return {object.inc_ref().ptr(), release};
}

}  // namespace stoker

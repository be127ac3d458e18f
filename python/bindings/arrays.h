#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>
#include <vector>

#include "bindings.h"
#include "stoker/base/dtype.h"
#include "stoker/loader/pipeline/sample.h"

namespace stoker {

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes python_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

// Throws UsageError for a name that is no DType's.
DType parse_dtype(std::string_view name);

// A Python object that destroys `value` when it goes.
template <class T>
nb::capsule owner_of(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  nb::capsule owner(owned.get(), [](void* held) noexcept { delete static_cast<T*>(held); });
  std::ignore = owned.release();
  return owner;
}

// A NumPy array over memory that `owner` keeps alive. Strides count elements; none means C order.
// NumPy has no bfloat16, so that comes as int16.
nb::object wrap_array(void* data, DType dtype, const std::vector<size_t>& shape, nb::handle owner,
                      const std::vector<int64_t>& strides = {});

template <class T>
nb::object wrap_vector(std::vector<T> values, DType dtype) {
  T* data = values.data();
  const size_t size = values.size();
  return wrap_array(data, dtype, {size}, owner_of(std::move(values)));
}

// The pixels, and whether they are a tensor (CHW) or an image (HWC).
nb::tuple wrap_sample(Sample sample);

template <class T>
using Column = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Keeps a Python object alive for native threads, which may release it without the GIL.
std::shared_ptr<PyObject> share(nb::handle object);

}  // namespace stoker

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace stoker {

// The type of a tensor's elements. Images come as the first four; labels as any but kBFloat16.
enum class DType : uint8_t {
  kUint8,
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat64,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
};

size_t size_of(DType dtype);

// The name that torch and NumPy use, such as "float32".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace stoker

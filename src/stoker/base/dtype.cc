#include "stoker/base/dtype.h"

#include <array>

namespace stoker {
namespace {

struct Facts {
  std::string_view name;
  size_t size;
};

// In DType's order.
constexpr std::array<Facts, 10> kFacts = {{{"uint8", 1},
                                           {"float32", 4},
                                           {"float16", 2},
                                           {"bfloat16", 2},
                                           {"float64", 8},
                                           {"bool", 1},
                                           {"int8", 1},
                                           {"int16", 2},
                                           {"int32", 4},
                                           {"int64", 8}}};

}  // namespace

size_t size_of(DType dtype) { return kFacts[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kFacts[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace stoker

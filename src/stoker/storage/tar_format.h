#pragma once

#include <cstddef>

namespace stoker {

// A tar's headers and contents start at multiples of this size.
constexpr size_t kTarBlock = 512;

}  // namespace stoker

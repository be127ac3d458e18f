#pragma once

#include <cstddef>

namespace stoker {

// Headers and contents start at its multiples.
constexpr size_t kTarBlock = 512;

}  // namespace stoker

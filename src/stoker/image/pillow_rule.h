// Where releases of Pillow give different pixels, a rule says which release Stoker follows.
#pragma once

#include <cstdint>

#include "stoker/image/geometry.h"

namespace stoker {

enum class PillowRule : uint8_t {
  k11 = 11,  // up to Pillow 12.1
  k12 = 12,  // Pillow 12.2 and 12.3
  k13 = 13,
};

// The default does not follow new releases, so that a seed keeps its batches.
constexpr PillowRule kDefaultPillowRule = PillowRule::k12;

// Whether a resize filters vertically and then horizontally. The order matters because the image is
// rounded to bytes between the two passes.
constexpr bool resizes_vertically_first(PillowRule rule, Size from, Size to) {
  const int64_t rows_lost = int64_t{from.height} - to.height;
  const int64_t columns_lost = int64_t{from.width} - to.width;
  if (rule == PillowRule::k11 || rows_lost <= 0) return false;
  if (rule == PillowRule::k12) return from.height > int64_t{100} * from.width;
  return rows_lost > 2 * columns_lost;
}

}  // namespace stoker

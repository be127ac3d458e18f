#pragma once

#include <span>

#include "stoker/base/bytes.h"
#include "stoker/transform/tensor_format.h"

namespace stoker::inspect {

// A PNG of images side by side, in rows. `values` holds them channels first, from 0 (black) to 1
// (white); others are clamped. Throws UsageError unless there are some, of one or three channels.
Bytes contact_sheet(std::span<const float> values, Shape shape);

}  // namespace stoker::inspect

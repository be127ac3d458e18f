// Kernels on float32 tensors, with torch's arithmetic.
#pragma once

#include <array>
#include <span>

namespace stoker {

// Writes (value - mean) / deviation, where three means and deviations take turns along the values.
// `out` may be the values themselves. With `bypass_cache` it writes past the CPU's caches.
void normalize_floats(std::span<const float> values, std::array<float, 3> mean,
                      std::array<float, 3> deviation, float* out, bool bypass_cache);

// From packed pixels of three values to three planes.
void split_floats(std::span<const float> pixels, float* planes, bool bypass_cache);

}  // namespace stoker

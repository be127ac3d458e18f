// Which instruction set the kernels use. Every one gives the same bits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// The instruction sets that this build and this CPU both have, fastest first: "avx512", "avx2",
// "sse4", "neon", "portable".
std::vector<std::string> simd_targets();

// The instruction set in use: the fastest, unless STOKER_SIMD or set_simd_target() names another.
// Throws UsageError if STOKER_SIMD is not one of simd_targets().
std::string_view simd_target();

// Chooses the instruction set for the whole process. No other thread may be decoding meanwhile.
// Throws UsageError for a name that is not one of simd_targets().
void set_simd_target(std::string_view name);

}  // namespace stoker

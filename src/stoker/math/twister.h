// The Mersenne Twister behind the global generators of Python, NumPy and torch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stoker {

constexpr size_t kTwisterWords = 624;

// Whether a Twister with the words `earlier` comes to have the words `later` within 80 million
// draws. If not, it was seeded in between.
bool twister_reaches(std::span<const uint32_t, kTwisterWords> earlier,
                     std::span<const uint32_t, kTwisterWords> later);

}  // namespace stoker

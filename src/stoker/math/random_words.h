// The words with which a Mersenne Twister starts.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "stoker/math/random.h"
#include "stoker/math/twister.h"

namespace stoker {

// Fills an even number of words with the next numbers of the stream, low half first.
void draw_words(Random& random, std::span<uint32_t> words);

constexpr size_t kSeedsAtOnce = 16;
using SeededWords = std::array<std::array<uint32_t, kTwisterWords>, kSeedsAtOnce>;

// The words that the Twister's standard seeding makes of each of at most kSeedsAtOnce seeds. Each
// word depends on the one before, so that many seeds take little longer than one.
void expand_seeds(std::span<const uint32_t> seeds, SeededWords& words);

}  // namespace stoker

#pragma once

#include <cstdint>
#include <span>

#include "stoker/math/random.h"

namespace stoker {

// Fills an even number of words with the next numbers of the stream, low half first.
void draw_words(Random& random, std::span<uint32_t> words);

}  // namespace stoker

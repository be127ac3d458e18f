#pragma once

#include <span>

#include "stoker/math/random.h"

namespace stoker {

// Independent standard normal values. Like all of random.h, they are the same in every release.
void fill_normal(Random& random, std::span<float> values);

}  // namespace stoker

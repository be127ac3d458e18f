#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/image/shuffle.h"
#include "stoker/image/tile_format.h"

namespace stoker::tiles {

// Quantization steps in zigzag order, as the kernel wants them: scaled, and twice in each word.
using Multipliers = std::array<uint32_t, kCoefficients>;
Multipliers multipliers_of(const Quantization& steps);

// Adjoining tiles of one row.
struct Run {
  const uint8_t* sizes;  // a uint16 a tile
  int count;
  ByteView data;  // from the first tile to the end of the file
};

// Writes kSide columns of kSide samples for each tile, and may write one tile more. Returns false
// if a tile's content and its size disagree. Reads nothing outside the run, whatever it holds.
bool decode(const Run& run, const Multipliers& multipliers, Lines columns);

}  // namespace stoker::tiles

#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/image/ops/shuffle.h"
#include "stoker/image/tiles/tile_format.h"

namespace stoker::tiles {

// The first pass of the IDCT ends by dropping 11 bits. With inputs times 16 and the matrix times 2
// that is 16 bits, so its results are simply the high halves of the int32 lanes.
constexpr int kInputScale = 16;
static_assert((kMaxNorm + 1) * kInputScale <= INT16_MAX);

// Quantization steps in zigzag order, as the kernel wants them: scaled, and twice in each word.
using Multipliers = std::array<uint32_t, kCoefficients>;
Multipliers multipliers_of(const Quantization& steps);

// The quantization for blocks whose coefficients have not been checked yet. No step is 0.
struct Scaling {
  Scaling() = default;
  explicit Scaling(const Quantization& steps);

  Multipliers multipliers{};
  Multipliers largest{};  // magnitudes within kMaxNorm, twice in each word
};

// Adjoining tiles of one row.
struct Run {
  const uint8_t* sizes;  // a uint16 a tile
  int count;
  ByteView data;  // from the first tile to the end of the file
};

// Writes kSide columns of kSide samples for each tile, and may write one tile more. Returns false
// if a tile's content and its size disagree. Reads nothing outside the run, whatever it holds.
bool decode(const Run& run, const Multipliers& multipliers, Lines columns);

// Like decode() above, but from blocks of coefficients. Returns false if a block's norm is over
// kMaxNorm, or just under it.
bool decode(std::span<const Blocks> run, const Scaling& scaling, Lines columns);

// Writes a tile as a file holds it, and anything up to kMostEncodedBytes. Returns its size, or 0
// for blocks that decode() refuses.
constexpr size_t kMostEncodedBytes =
    kTileHeaderBytes + kCoefficients / 2 + 2 * 12 * kCoefficients + 16;
size_t encode(const Blocks& blocks, const Scaling& scaling, uint8_t* tile);

}  // namespace stoker::tiles

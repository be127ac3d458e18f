// Turns the tiles under a box into bands of pixels, one at a time, so that the work stays in the
// CPU's cache.
#pragma once

#include "stoker/image/ops/shuffle.h"
#include "stoker/image/source.h"
#include "stoker/image/tiles/tile_format.h"

namespace stoker::tiles {

class Samples {
 public:
  virtual ~Samples() = default;
  // Writes kSide columns of kSide samples for each of `count` tiles, and may write one tile more.
  // Each component's rows are asked for from the top.
  virtual void decode_row(int component, int row, int first, int count, Lines columns) = 0;
};

// As Source::read.
void read_bands(const Header& header, Samples& samples, Box box, BandSink& sink);

}  // namespace stoker::tiles

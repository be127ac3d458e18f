// Which JPEGs the tile kernels reproduce, and with what settings.
#pragma once

#include <array>
#include <optional>

#include "stoker/image/jpeg/jpeg_reader.h"
#include "stoker/image/tiles/tile_format.h"

namespace stoker {

struct JpegTiling {
  tiles::Header header;
  std::array<tiles::Quantization, 3> steps{};
};

// Whether they can make its colours and its upsampling.
bool has_tile_sampling(const JpegReader& reader);

// Nothing for other colours or sampling. A file of several scans may change its steps on the way,
// so for those ask after the last.
std::optional<JpegTiling> tiling_of(const JpegReader& reader);

}  // namespace stoker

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

// Whether the tile kernels can reproduce the JPEG's colour conversion and upsampling.
bool has_tile_sampling(const JpegReader& reader);

// The JPEG's tile settings, or nothing unless has_tile_sampling(). A file of several scans may
// change its quantization between them, so for such a file call it after the last scan.
std::optional<JpegTiling> tiling_of(const JpegReader& reader);

}  // namespace stoker

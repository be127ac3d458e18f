#pragma once

#include "stoker/base/bytes.h"

namespace stoker {

// Rewrites a JPEG as tiles (docs/formats/tiles.md) that decode to the same pixels. The result
// depends on the input alone. Returns false, with anything in `tiles`, where the original should be
// kept: it is no JPEG, libjpeg complains of it, tiles cannot reproduce it, or they would be much
// larger. True means that the whole file is sound.
bool encode_tiles(ByteView file, Bytes& tiles);

// The most bytes that the tiles of a JPEG of this size take. A cache is asked for that much room
// beforehand, or a full one would have every miss encoded in vain.
inline size_t most_tile_bytes(size_t jpeg_size) { return 2 * jpeg_size + 1024; }

}  // namespace stoker

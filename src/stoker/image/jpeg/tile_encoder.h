#pragma once

#include "stoker/base/bytes.h"

namespace stoker {

// Rewrites a JPEG as tiles (docs/formats/tiles.md) that decode to the same pixels. The result
// depends on the input alone. Returns false, with anything in `tiles`, where the original should be
// kept: it is no JPEG, libjpeg complains of it, tiles cannot reproduce it, or they would be much
// larger. True means that the whole file is sound.
bool encode_tiles(ByteView file, Bytes& tiles);

}  // namespace stoker

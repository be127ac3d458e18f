// One function a format, for decode.cc. Each throws ImageError, and its `file` must outlive the
// source.
#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/source.h"

namespace stoker {

// Tiles and JPEG decode only the pixels that are read.
std::unique_ptr<Source> open_tiles(ByteView file);
std::unique_ptr<Source> open_jpeg(ByteView file);

// PNG and WebP decode their first frame at once.
std::unique_ptr<Source> open_png(ByteView file);
std::unique_ptr<Source> open_webp(ByteView file);

}  // namespace stoker

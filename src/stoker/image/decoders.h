// One function a format. Each throws ImageError, and its `file` must outlive the
// source.
#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/source.h"

namespace stoker {

// Tiles and JPEG decode only the pixels that are read.
std::unique_ptr<Source> open_tiles(ByteView file);
std::unique_ptr<Source> open_jpeg(ByteView file);

// Null unless Stoker's own Huffman decoder reads the JPEG, and every release of libjpeg is known to
// read it without an error. Where the scan turns out to be irregular, read() throws ImageError,
// since the pixels then depend on that release.
std::unique_ptr<Source> open_whole_jpeg(ByteView file);

// PNG and WebP decode their first frame at once.
std::unique_ptr<Source> open_png(ByteView file);
std::unique_ptr<Source> open_webp(ByteView file);

}  // namespace stoker

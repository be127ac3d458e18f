// One function a format, for decode.cc. Each throws ImageError, and its `file` must outlive the
// source.
#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/source.h"

namespace stoker {

// These two decode only what is read.
std::unique_ptr<Source> open_tiles(ByteView file);
std::unique_ptr<Source> open_jpeg(ByteView file);

// These two decode the first frame at once.
std::unique_ptr<Source> open_png(ByteView file);
std::unique_ptr<Source> open_webp(ByteView file);

}  // namespace stoker

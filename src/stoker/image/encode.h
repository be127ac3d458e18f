// From pixels to a file's bytes.
#pragma once

#include "stoker/base/bytes.h"
#include "stoker/image/image.h"

namespace stoker {

constexpr int kMaxJpegSide = 65500;

// Baseline, with halved chroma and optimized tables, as Pillow's save(quality=quality,
// optimize=True). `quality` is from 1 to 100.
Bytes to_jpeg(const Image& image, int quality);

Bytes to_png(const Image& image);

// PGM or PPM, with a comment by which from_raw() knows it.
Bytes to_raw(const Image& image);
bool is_raw(ByteView file);
// Throws ImageError.
Image from_raw(ByteView file);

}  // namespace stoker

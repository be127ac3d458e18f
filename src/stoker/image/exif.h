#pragma once

#include "stoker/base/bytes.h"

namespace stoker {

// How a JPEG, PNG or WebP file asks to be turned, 1 to 8, as Pillow's getexif() finds it: in EXIF,
// else in XMP. 1, upright, for any other file and for metadata that is missing or damaged.
int exif_orientation(ByteView file);

}  // namespace stoker

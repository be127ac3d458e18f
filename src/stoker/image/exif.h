#pragma once

#include "stoker/base/bytes.h"

namespace stoker {

// How a JPEG, PNG, WebP or AVIF file asks to be turned, 1 to 8, as Pillow's getexif() finds it: in
// EXIF, else in XMP. 1, upright, for metadata that is missing or damaged, and for any other file:
// a TIFF is turned as it is decoded. Throws DecoderError, only for AVIF.
int exif_orientation(ByteView file);

}  // namespace stoker

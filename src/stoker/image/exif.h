#pragma once

#include "stoker/base/bytes.h"
#include "stoker/image/pillow_rule.h"

namespace stoker {

// How a JPEG, PNG, WebP or AVIF file asks to be turned, 1 to 8, as Pillow's getexif() finds it: in
// EXIF, else in XMP. 1, upright, for metadata that is missing or damaged, and for any other file:
// a TIFF is turned as it is decoded. Throws DecoderError, only for AVIF.
//
// EXIF may hold the tag twice. Pillow 13 takes the first value, and older releases take the last.
// Where those differ the result is `16 * first + last`, so that one stored byte serves every rule.
int exif_orientation(ByteView file);

// Whether exif_orientation() can return this.
bool is_exif_orientation(int found);

// The orientation, 1 to 8, that a release of Pillow takes from a result of exif_orientation().
int orientation_under(PillowRule rule, int found);

}  // namespace stoker

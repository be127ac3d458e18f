#pragma once

#include <memory>

#include "stoker/image/source.h"

namespace stoker {

// What Pillow's ImageOps.exif_transpose makes of a source whose EXIF orientation is 1 to 8. It
// reads no more of the source than lies under the boxes that are read of it.
std::unique_ptr<Source> turn_upright(std::unique_ptr<Source> source, int orientation);

}  // namespace stoker

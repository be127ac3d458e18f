#pragma once

#include <array>
#include <memory>

#include "stoker/image/source.h"

namespace stoker {

// The stored image is mirrored first, and then its axes change places.
struct Turn {
  bool mirror_x;
  bool mirror_y;
  bool swap_axes;
};

// For the EXIF orientations from 1 on.
constexpr std::array<Turn, 8> kExifTurns = {{{false, false, false},
                                             {true, false, false},
                                             {true, true, false},
                                             {false, true, false},
                                             {false, false, true},
                                             {false, true, true},
                                             {true, true, true},
                                             {true, false, true}}};

// What Pillow's ImageOps.exif_transpose makes of a source whose EXIF orientation is 1 to 8. It
// reads no more of the source than lies under the boxes that are read of it.
std::unique_ptr<Source> turn_upright(std::unique_ptr<Source> source, int orientation);

// Each row of the result is a column of the image.
Image swap_axes(Image& image);

}  // namespace stoker

#pragma once

#include "bindings.h"
#include "stoker/deferred/picture.h"

namespace stoker {

// A picture as Python's _core.Picture.
nb::object wrap_picture(PicturePtr picture);

}  // namespace stoker

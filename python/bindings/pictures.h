#pragma once

#include "bindings.h"
#include "stoker/deferred/picture.h"

namespace stoker {

// As Python's _core.PictureMaker.
nb::object wrap_picture(PictureMaker make);

}  // namespace stoker

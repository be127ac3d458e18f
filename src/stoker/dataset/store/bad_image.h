// The wording of errors about one sample. The first line has the cause, the second the next step.
#pragma once

#include <string>
#include <string_view>

#include "stoker/base/error.h"

namespace stoker {

// The error for a bad image, from its printable name, an ImageError and the store's repair_hint().
DataError bad_image(const std::string& name, const DataError& cause, std::string_view hint);

// The repair_hint() for images that the user supplied. `path` is what `stoker verify` takes, or
// empty if that is unknown.
std::string hint_to_verify(std::string_view path);

// The first line of a sample's error: what is wrong, without the next step.
std::string problem_of(const Error& error);

}  // namespace stoker

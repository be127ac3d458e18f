#pragma once

#include <string>
#include <string_view>

#include "stoker/image/source.h"

namespace stoker {

// The error for a bad image. Its first line has `name`, which is printable, and the cause. The
// second has the next step, in which `path` is what `stoker verify` takes, or empty if unknown.
DataError bad_image(const std::string& name, const ImageError& error, std::string_view path);

// The first line of a sample's error: what is wrong, without the next step.
std::string problem_of(const Error& error);

}  // namespace stoker

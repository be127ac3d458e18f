#pragma once

#include <string_view>
#include <vector>

namespace stoker {

// The pieces point into `text`. A separator at its end starts no further piece.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace stoker

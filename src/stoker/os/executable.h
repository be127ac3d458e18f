#pragma once

#include <string>

namespace stoker {

// The whole path of the running program. Throws IoError.
std::string executable_path();

}  // namespace stoker

#pragma once

#include <cstdlib>
#include <string>

namespace stoker {

// The value of one of this process's environment variables; empty if it is not set.
inline std::string own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

}  // namespace stoker

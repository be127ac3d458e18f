#pragma once

#include <cstdlib>
#include <functional>
#include <string>

namespace stoker {

// Returns the text of an environment variable or of a file, or "" if there is none. Rules take a
// Lookup so that they can be applied to another process, or to a test's values.
using Lookup = std::function<std::string(const std::string& name)>;

// The value of one of this process's environment variables; empty if it is not set.
inline std::string own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

}  // namespace stoker

#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace stoker {

// Returns the text of an environment variable or of a file, or "" if there is none. Rules take a
// Lookup so that they can be applied to another process, or to a test's values.
using Lookup = std::function<std::string(const std::string& name)>;

// The value of one of this process's environment variables; empty if it is not set.
inline std::string own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

// Looks variables up among entries of the form NAME=VALUE. The first entry of a name counts.
inline Lookup variables_in(std::vector<std::string> entries) {
  return [entries = std::move(entries)](const std::string& name) {
    for (const std::string& entry : entries) {
      if (entry.starts_with(name) && entry[name.size()] == '=')
        return entry.substr(name.size() + 1);
    }
    return std::string();
  };
}

}  // namespace stoker

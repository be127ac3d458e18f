#pragma once

#include <string>

namespace stoker {

// The processor's name, or its maker's and part's numbers where it has none. Empty if unknown.
std::string cpu_model();

}  // namespace stoker

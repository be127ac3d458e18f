#pragma once

#include <cstdint>
#include <string>

namespace stoker {

// For people: "512 bytes", "1.5 GiB".
std::string format_bytes(uint64_t count);

}  // namespace stoker

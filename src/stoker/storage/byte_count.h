#pragma once

#include <cstdint>
#include <string>

namespace stoker {

// For people: "512 bytes", "1.5 GiB".
std::string format_bytes(uint64_t count);

// Says that a file is too large, as the rest of a sentence that starts with its name, without the
// full stop.
std::string too_large(uint64_t size, uint64_t limit);

}  // namespace stoker

#pragma once

#include <cstdint>
#include <map>

namespace stoker {

// The bytes that each TCP socket of this host has delivered and received, by the numbers that
// process_files() gives. Empty on macOS, which counts them only behind private interfaces.
std::map<uint64_t, uint64_t> tcp_traffic();

}  // namespace stoker

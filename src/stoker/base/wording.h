// Pieces of messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stoker {

// "1 class", "2 classes". Without `many`, the plural adds an s.
std::string counted(uint64_t count, std::string_view one, std::string_view many = {});

// ASCII only, in every locale.
std::string lower_case(std::string_view original);

// Printable, and quoted if a shell needs that: for a command that the user is told to run.
std::string pasteable(std::string_view word);

}  // namespace stoker

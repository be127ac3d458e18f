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

// As printable(), but newlines stay: for our own text, into which names have come as printable().
std::string printable_lines(std::string_view text);

// What a shell reads as exactly those bytes: for a command that Stoker runs.
std::string shell_word(std::string_view word);

// Likewise, and printable: for a command that the user is told to run. A word that needs escapes
// becomes $'...', which bash and zsh read.
std::string pasteable(std::string_view word);

}  // namespace stoker

// Quoting and splitting commands as a POSIX shell does.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// Quotes `word` so that a shell reads exactly those bytes. Use it in a command that Stoker runs.
std::string shell_word(std::string_view word);

// Quotes `word` for a command that the user is told to run, so the result is also safe to print. A
// word that needs escapes becomes $'...', which bash and zsh read.
std::string pasteable(std::string_view word);

// Splits a command into words, reading quotes and backslashes as a shell does. Nothing is expanded.
// Throws UsageError if a quote is not closed.
std::vector<std::string> split_command(std::string_view command);

}  // namespace stoker

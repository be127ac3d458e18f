// Lists of words: from text, and back into it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// ASCII only, in every locale.
inline bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// The pieces that are not empty.
std::vector<std::string_view> split_at_any(std::string_view text, std::string_view separators);

// The words of a command, with quotes and backslashes as a shell reads them. Nothing is expanded.
// Throws UsageError.
std::vector<std::string> split_command(std::string_view command);

std::string joined(const std::vector<std::string>& words, std::string_view separator);

// "a, b and c". A long list ends in "and 9 more".
std::string listed(const std::vector<std::string>& items);

// Appends `item` unless it is there already.
void add_once(std::vector<std::string>& items, const std::string& item);

}  // namespace stoker

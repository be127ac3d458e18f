// Splitting, joining and ASCII case. Nothing here depends on the locale.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker {

inline bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string lower_case(std::string_view original);

// The pieces point into `text`, and may be empty. A separator at the end starts no further piece.
std::vector<std::string_view> split(std::string_view text, char separator);

// Splits at each of the characters in `separators`, and drops the empty pieces.
std::vector<std::string_view> split_at_any(std::string_view text, std::string_view separators);

std::string joined(const std::vector<std::string>& words, std::string_view separator);

// Appends `item` unless `items` holds it already.
void add_once(std::vector<std::string>& items, const std::string& item);

}  // namespace stoker

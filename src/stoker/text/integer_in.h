#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace stoker {

// Parses all of `digits` as a number that fits T. Spaces and a plus sign are refused.
template <class T>
std::optional<T> integer_in(std::string_view digits, int base = 10) {
  T number = 0;
  const auto [end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

// Parses the number that `text` starts with, and ignores the rest. Returns `otherwise` if there is
// no such number, or if it does not fit T.
template <class T>
T leading_integer(std::string_view text, T otherwise, int base = 10) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise, base);
  return otherwise;
}

}  // namespace stoker

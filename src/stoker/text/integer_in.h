#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace stoker {

// Nothing unless all of the text is a number that fits T. It takes no space and no plus sign.
template <class T>
std::optional<T> integer_in(std::string_view digits, int base = 10) {
  T number = 0;
  const auto [end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

}  // namespace stoker

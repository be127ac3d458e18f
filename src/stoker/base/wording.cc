#include "stoker/base/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "stoker/base/text.h"

namespace stoker {

std::string counted(uint64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return fmt::format("1 {}", one);
  return many.empty() ? fmt::format("{} {}s", count, one) : fmt::format("{} {}", count, many);
}

std::string lower_case(std::string_view original) {
  std::string text(original);
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

std::string pasteable(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 ||
           std::string_view("/._-+=:@").find(static_cast<char>(c)) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return printable(word);
  std::string text = "'";
  for (const char c : printable(word)) text += c == '\'' ? "'\\''" : std::string(1, c);
  return text + "'";
}

}  // namespace stoker

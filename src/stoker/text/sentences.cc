#include "stoker/text/sentences.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "stoker/text/text.h"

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

std::string printable_lines(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    lines += printable(text.substr(0, end)) + (end < text.size() ? "\n" : "");
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return c >= 0x80 || std::isalnum(c) != 0 ||
           std::string_view("/._-+=:@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  // zsh expands a word, or an assigned value, that starts with "=".
  const bool expands = word.starts_with('=') || word.find("==") != std::string_view::npos;
  if (!word.empty() && !expands && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? "'\\''" : std::string(1, c);
  return text + "'";
}

std::string pasteable(std::string_view word) {
  if (printable(word) == word) return shell_word(word);
  std::string escaped;
  for (const char c : word) {
    if (c == '\'' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return "$'" + printable(escaped) + "'";
}

}  // namespace stoker

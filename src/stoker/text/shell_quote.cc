#include "stoker/text/shell_quote.h"

#include <algorithm>
#include <cctype>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// `quote` is the one that is open, or 0.
bool can_be_escaped(char c, char quote) {
  return quote == 0 || (quote == '"' && (c == '$' || c == '`' || c == '"' || c == '\\'));
}

}  // namespace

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

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (c == '\\' && i + 1 < command.size() && can_be_escaped(command[i + 1], quote)) {
      words.back() += command[++i];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) {
    throw UsageError(fmt::format("A quote is not closed in {}", printable(command)));
  }
  return words;
}

}  // namespace stoker

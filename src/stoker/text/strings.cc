#include "stoker/text/strings.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// `quote` is the one that is open, or 0.
bool can_be_escaped(char c, char quote) {
  return quote == 0 || (quote == '"' && (c == '$' || c == '`' || c == '"' || c == '\\'));
}

}  // namespace

std::vector<std::string_view> split_at_any(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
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

std::string joined(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) {
    if (&word != words.data()) text += separator;
    text += word;
  }
  return text;
}

std::string listed(const std::vector<std::string>& items) {
  constexpr size_t kMostShown = 6;
  if (items.size() <= 1) return joined(items, "");
  const size_t first = std::min(items.size(), kMostShown) - 1;
  const std::string last =
      items.size() > kMostShown ? fmt::format("{} more", items.size() - first) : items.back();
  return joined({items.begin(), items.begin() + static_cast<ptrdiff_t>(first)}, ", ") + " and " +
         last;
}

void add_once(std::vector<std::string>& items, const std::string& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace stoker

#include "stoker/text/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "stoker/text/strings.h"

namespace stoker {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";
constexpr size_t kMostPublicDigits = 3;

constexpr std::array<std::string_view, 15> kPublicWords = {"",    "true", "false", "none", "null",
                                                           "yes", "no",   "on",    "off",  "nan",
                                                           "inf", "cpu",  "cuda",  "mps",  "{run}"};

size_t count_between(std::string_view text, char first, char last) {
  return std::ranges::count_if(text, [&](char c) { return first <= c && c <= last; });
}

bool is_digit_run(std::string_view text, size_t most) {
  return !text.empty() && text.size() <= most &&
         text.find_first_not_of(kDecimalDigits) == std::string_view::npos;
}

// The zeros of 0.0001 and the exponent of 1e-4 do not count as digits.
bool is_short_number(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  if (const size_t at = text.find("e-"); at != std::string_view::npos) {
    if (!is_digit_run(text.substr(at + 2), 2)) return false;
    text = text.substr(0, at);
  }
  std::string digits(text);
  if (text.starts_with("0.")) {
    digits.erase(0, std::min(text.find_first_not_of('0', 2), text.size() - 1));
  } else if (const size_t at = text.find_first_of(".e"); at != std::string_view::npos) {
    digits.erase(at, 1);
  }
  return is_digit_run(digits, kMostPublicDigits);
}

// Words as programmers name things, which a random token seldom consists of.
bool is_option_name(std::string_view text) {
  constexpr size_t kLongestWord = 20;
  const auto is_word = [](std::string_view word) {
    const size_t small = count_between(word, 'a', 'z');
    const size_t capitals = count_between(word, 'A', 'Z');
    return word.size() <= kLongestWord && (small == 0 || capitals <= 2) &&
           small + capitals + count_between(word, '0', '9') == word.size();
  };
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
         count_between(text, '0', '9') <= kMostPublicDigits &&
         std::ranges::all_of(split_at_any(text, "-_."), is_word);
}

// After one hyphen the value may follow without a space, as in mysql's -pSECRET.
bool is_option_word(std::string_view word) {
  if (word.starts_with("--")) return word.size() == 2 || is_option_name(word.substr(2));
  return word.starts_with('-') && word.size() <= 3 && is_option_name(word.substr(1));
}

// As Hydra takes them: model.depth=50, +extra=1. Base64 ends with "=", and is none.
bool is_assignment_word(std::string_view word) {
  const size_t equals = word.find('=');
  if (equals == std::string_view::npos || equals + 1 == word.size() || word[equals + 1] == '=') {
    return false;
  }
  const size_t start = word.find_first_not_of("+~");
  return is_option_name(word.substr(start, equals - start));
}

bool is_plain_path(std::string_view word) {
  return std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  });
}

}  // namespace

bool cannot_be_secret(std::string_view value) {
  const auto is_value = [&](std::string_view word) {
    return std::ranges::equal(value, word,
                              [](unsigned char a, char b) { return std::tolower(a) == b; });
  };
  return is_short_number(value) || std::ranges::any_of(kPublicWords, is_value) ||
         std::ranges::all_of(split(value, ','),
                             [](std::string_view item) { return is_digit_run(item, 1); });
}

std::vector<Argument> public_arguments(
    std::span<const std::string> command,
    const std::function<bool(const std::string& value)>& is_public) {
  const auto show = [&](const std::string& value) {
    const bool allowed = cannot_be_secret(value) || (is_public && is_public(value));
    return allowed ? value : std::string(kHiddenValue);
  };
  std::vector<Argument> arguments;
  std::string option;  // the last, while the words may be its values
  bool awaits_script = true;
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (i == 0) {
      arguments.push_back({"the program", is_plain_path(word) ? word : show(word)});
    } else if (is_option_word(word)) {
      arguments.push_back({option = word, word});
    } else if (std::exchange(awaits_script, false) && is_plain_path(word) &&
               (word.ends_with(".py") || option == "-m")) {
      arguments.push_back({"the script", word});
      option.clear();
    } else if (is_option_word(name) || (command[i - 1] != option && is_assignment_word(word))) {
      arguments.push_back({name, fmt::format("{}={}", name, show(word.substr(equals + 1)))});
      option.clear();
    } else {
      arguments.push_back({option.empty() ? fmt::format("argument {}", i) : option, show(word)});
    }
  }
  return arguments;
}

}  // namespace stoker

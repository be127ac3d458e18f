#include "stoker/dataset/folder/class_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "stoker/base/error.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr uint64_t kMaxClassFileBytes = uint64_t{1} << 28;

// Control characters, Unicode's spaces, and those without a width, such as the byte-order mark.
bool is_blank(char32_t point) {
  constexpr std::u32string_view kOthers =
      U"\u0085\u00a0\u1680\u2028\u2029\u202f\u205f\u2060\u3000\ufeff";
  return point <= ' ' || (point >= 0x2000 && point <= 0x200f) ||
         kOthers.find(point) != std::u32string_view::npos;
}

std::string_view without_outer_blanks(std::string_view line) {
  size_t start = line.size();
  size_t end = line.size();
  for (std::string_view rest = line; !rest.empty();) {
    const size_t at = line.size() - rest.size();
    if (is_blank(take_code_point(rest))) continue;
    start = std::min(start, at);
    end = line.size() - rest.size();
  }
  return line.substr(start, end - start);
}

// Inside quotes, a quote is written twice.
std::string without_quotes(std::string_view name) {
  if (name.size() < 2 || name.front() != '"' || name.back() != '"') return std::string(name);
  std::string inner;
  for (size_t i = 1; i + 1 < name.size(); ++i) {
    if (name[i] == '"') {
      ++i;
      if (i + 1 == name.size() || name[i] != '"') return std::string(name);
    }
    inner += name[i];
  }
  return inner;
}

}  // namespace

std::vector<std::string> read_class_file(ReadOnlyFileSystem& files, const std::string& path) {
  Bytes bytes;
  read_file(files, path, kMaxClassFileBytes, bytes);
  const std::string_view text = as_text(bytes.view());
  if (text.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format(
        "{} is not UTF-8 text: it has zero bytes, as UTF-16 does. Save it as UTF-8, with one "
        "class on each line.",
        printable(path)));
  }
  std::vector<std::string> names;
  for (const std::string_view line : split_at_any(text, "\r\n")) {
    std::string name = without_quotes(without_outer_blanks(line));
    if (!name.empty()) names.push_back(std::move(name));
  }
  if (names.empty()) {
    throw UsageError(fmt::format("{} names no class. Write one on each line.", printable(path)));
  }
  return names;
}

std::optional<std::string> warning_on_unused_classes(const std::vector<std::string>& classes,
                                                     const Labels& labels) {
  if (classes.empty() || !labels_fit_classes(labels, classes.size())) return std::nullopt;
  std::vector<bool> is_used(classes.size());
  for (uint64_t i = 0; i < labels.size(); ++i) is_used[load<uint64_t>(labels.row(i).data())] = true;
  const auto first = static_cast<size_t>(std::ranges::find(is_used, false) - is_used.begin());
  if (first == classes.size()) return std::nullopt;
  return fmt::format(
      "There is no image for {} of the {} given classes. The first is \"{}\", with label {}. If "
      "that line is a title or a comment, remove it: it shifts the labels after it.",
      std::ranges::count(is_used, false), classes.size(), printable(classes[first]), first);
}

}  // namespace stoker

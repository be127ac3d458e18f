#include "stoker/storage/path_pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/storage/path.h"
#include "stoker/storage/url_files.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

using Strings = std::vector<std::string>;

constexpr size_t kMaxPaths = 1'000'000;
constexpr std::string_view kWildcards = "*?[";
constexpr size_t kNone = std::string_view::npos;

void check_path_count(std::string_view pattern, size_t count) {
  if (count <= kMaxPaths) return;
  throw UsageError(fmt::format("{} stands for more than {} paths, which is the limit.",
                               printable(pattern), kMaxPaths));
}

// What the text between two braces of the pattern stands for.
Strings choices_of(std::string_view text, std::string_view pattern) {
  Strings choices;
  const size_t dots = text.find("..");
  const std::string_view from = text.substr(0, dots);
  const std::string_view to = dots == kNone ? "" : text.substr(dots + 2);
  const std::optional<int> first = integer_in<int>(from);
  const std::optional<int> last = integer_in<int>(to);
  if (first && last && *first >= 0 && *last >= 0) {
    check_path_count(pattern, static_cast<size_t>(std::abs(*last - *first)) + 1);
    const auto is_padded = [](std::string_view end) { return end.size() > 1 && end[0] == '0'; };
    const size_t width = is_padded(from) || is_padded(to) ? std::max(from.size(), to.size()) : 1;
    for (int number = *first;; number += *first < *last ? 1 : -1) {
      choices.push_back(fmt::format("{:0{}}", number, width));
      if (number == *last) return choices;
    }
  }
  if (text.find(',') == kNone) return {fmt::format("{{{}}}", text)};
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    choices.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return choices;
}

Strings expand_braces(std::string_view pattern) {
  Strings paths = {""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const size_t open = rest.find('{');
    const size_t close = rest.find('}', open);
    const std::string_view plain = rest.substr(0, close == kNone ? kNone : open);
    const Strings choices =
        close == kNone ? Strings{""} : choices_of(rest.substr(open + 1, close - open - 1), pattern);
    check_path_count(pattern, paths.size() * choices.size());
    Strings longer;
    for (const std::string& path : paths) {
      for (const std::string& choice : choices) {
        longer.push_back(fmt::format("{}{}{}", path, plain, choice));
      }
    }
    paths = std::move(longer);
    rest = close == kNone ? "" : rest.substr(close + 1);
  }
  return paths;
}

// Whether a file has the pattern for its name. The URL of a web server holds no such characters.
bool exists_literally(ReadOnlyFileSystem& files, const std::string& pattern) {
  if (is_url(pattern) && (!can_be_listed(pattern) || url_origin(pattern).find('{') != kNone)) {
    return false;
  }
  return is_known_to_exist(files, pattern);
}

// Adds what `rest` matches under `folder`.
void add_matches(ReadOnlyFileSystem& files, const std::string& folder, std::string_view rest,
                 Strings& matches) {
  if (rest.empty()) {
    matches.push_back(absolute_path(folder));
    return;
  }
  const std::string part(rest.substr(0, rest.find('/')));
  rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  // A name may hold such characters itself, as "data [old]" does.
  if (const std::string literal = join_path(folder, part);
      // A policy may hide the folders above a dataset.
      (is_url(folder) && !rest.empty() && part.find_first_of(kWildcards) == kNone) ||
      exists_literally(files, literal)) {
    add_matches(files, literal, rest, matches);
    return;
  }
  if (part.find_first_of(kWildcards) == kNone) return;
  if (can_be_listed(folder) && files.status(folder).kind != FileKind::kFolder) return;
  std::vector<FolderEntry> entries = files.list(folder);
  std::ranges::sort(entries, {}, &FolderEntry::name);
  for (const FolderEntry& entry : entries) {
    if (::fnmatch(part.c_str(), entry.name.c_str(), FNM_PERIOD) == 0) {
      add_matches(files, join_path(folder, entry.name), rest, matches);
    }
  }
}

}  // namespace

Strings expand_pattern(ReadOnlyFileSystem& files, std::string_view pattern) {
  const std::string base = pattern.starts_with('/') || is_url(pattern) ? "/" : working_folder();
  Strings paths;
  for (const std::string& path : expand_braces(pattern)) {
    const std::string origin(is_url(path) ? url_origin(path) : "");
    // Only a star is meant as a wildcard where nothing can be listed.
    if (path.find_first_of(can_be_listed(path) ? kWildcards : "*", origin.size()) == kNone) {
      paths.push_back(absolute_path(path, base));
      continue;
    }
    const size_t before = paths.size();
    if (origin.empty()) {
      add_matches(files, path.starts_with('/') ? "/" : base, path, paths);
    } else {
      add_matches(files, origin, std::string_view(path).substr(origin.size() + 1), paths);
    }
    check_path_count(pattern, paths.size());
    if (paths.size() == before) {
      throw UsageError(fmt::format("No file matches {}. Check the pattern.",
                                   printable(absolute_path(path, base))));
    }
  }
  return paths;
}

std::vector<std::string> paths_named_by(ReadOnlyFileSystem& files, const std::string& path) {
  std::string literal = absolute_path(path);
  const bool is_pattern = path.find_first_of("*?[{") != kNone;
  begin_opening(literal);
  if (is_pattern && !exists_literally(files, literal)) return expand_pattern(files, path);
  return {std::move(literal)};
}

}  // namespace stoker

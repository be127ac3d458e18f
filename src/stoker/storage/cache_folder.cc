#include "stoker/storage/cache_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/os/system_paths.h"
#include "stoker/storage/path.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

// Empty for a user without a home.
std::string default_cache() {
  const std::string caches = own_variable("XDG_CACHE_HOME");
  if (caches.starts_with('/')) return join_path(caches, "stoker");
  const std::string home = own_variable("HOME");
  return home.starts_with('/') ? join_path(join_path(home, caches_in_home()), "stoker") : "";
}

std::optional<uint64_t> parse_cache_size(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const size_t points = std::ranges::count(number, '.');
  if (points > 1 || points == number.size()) return std::nullopt;
  double amount = 0;
  double divisor = 1;
  for (size_t i = 0; i < number.size(); ++i) {
    if (number[i] == '.') continue;
    amount = 10 * amount + (number[i] - '0');
    if (i > number.find('.')) divisor *= 10;
  }

  std::string unit = lower_case(text.substr(number.size()));
  std::erase(unit, ' ');
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgtp").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib")) {
      return std::nullopt;
    }
    for (size_t i = 0; i <= power; ++i) amount *= rest == "b" ? 1000 : 1024;
  }
  amount /= divisor;
  if (!std::isfinite(amount) || amount > 0x1p63) return std::nullopt;
  return static_cast<uint64_t>(amount);
}

}  // namespace

std::string chosen_cache(std::string_view cache) {
  const std::string place = cache.empty() ? own_variable("STOKER_CACHE") : std::string(cache);
  if (place.empty()) return {};
  if (is_url(place)) {
    throw UsageError("The cache is a URL, but it must be a folder on a local disk.");
  }
  // No shell has seen a value that comes from a job's description or a container's.
  const std::string home = own_variable("HOME");
  if (place.starts_with("~/") && !home.empty()) {
    return absolute_path(join_path(home, place.substr(2)));
  }
  return absolute_path(place);
}

std::optional<uint64_t> chosen_cache_size(std::string_view size) {
  const char* const setting = size.empty() ? "STOKER_CACHE_SIZE" : "cache_size";
  const std::string text = size.empty() ? own_variable(setting) : std::string(size);
  if (text.empty()) return std::nullopt;
  if (const std::optional<uint64_t> bytes = parse_cache_size(text)) return bytes;
  throw UsageError(fmt::format(
      R"({} is "{}", which is no size. Give a number of bytes, or one with a unit, as in "500GB".)",
      setting, printable(text)));
}

std::string own_cache_folder(FileSystem& files, const std::string& cache) {
  std::string folder = join_path(cache, "user-" + std::to_string(::geteuid()));
  files.create_private_folder(folder);
  return folder;
}

std::string index_folder(FileSystem& files, std::string_view cache) {
  try {
    std::string place = chosen_cache(cache);
    if (place.empty()) place = default_cache();
    if (place.empty()) return {};
    std::string folder = join_path(own_cache_folder(files, place), "indexes");
    files.create_folder(folder);
    return folder;
  } catch (const IoError&) {
    return {};
  }
}

}  // namespace stoker

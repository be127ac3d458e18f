#include "stoker/storage/cache_folder.h"

#include <unistd.h>

#include <cstdlib>

#include "stoker/base/error.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Empty for a user without a home.
std::string default_cache() {
#ifdef __APPLE__
  constexpr std::string_view kInHome = "Library/Caches/stoker";
#else
  constexpr std::string_view kInHome = ".cache/stoker";
#endif
  const std::string_view caches = variable("XDG_CACHE_HOME");
  if (caches.starts_with('/')) return join_path(caches, "stoker");
  const std::string_view home = variable("HOME");
  return home.starts_with('/') ? join_path(home, kInHome) : "";
}

}  // namespace

std::string chosen_cache(std::string_view cache) {
  if (cache.empty()) cache = variable("STOKER_CACHE");
  if (cache.empty()) return {};
  // No shell has seen a value that comes from a job's description or a container's.
  const std::string_view home = variable("HOME");
  if (cache.starts_with("~/") && !home.empty()) {
    return absolute_path(join_path(home, cache.substr(2)));
  }
  return absolute_path(cache);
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

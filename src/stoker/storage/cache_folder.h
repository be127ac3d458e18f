// Where Stoker keeps what it can make again (docs/reference/cache.md).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/storage/file_system.h"

namespace stoker {

// `cache` if it is not empty, else STOKER_CACHE, as an absolute path. Empty if neither is set.
std::string chosen_cache(std::string_view cache);

// The bytes in `size` if it is not empty, else in STOKER_CACHE_SIZE: "500GB", "1.5 TiB", "200G" (as
// GiB) or "1000". Nothing if neither is set. Throws UsageError.
std::optional<uint64_t> chosen_cache_size(std::string_view size);

// Creates this user's private folder in `cache`, which is absolute. Throws IoError.
std::string own_cache_folder(FileSystem& files, const std::string& cache);

// Creates the folder for indexes: in chosen_cache(cache), else in the user's cache directory. Empty
// if there is no such place or it cannot be made. Write there with replace_file().
std::string index_folder(FileSystem& files, std::string_view cache);

}  // namespace stoker

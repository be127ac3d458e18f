// What measurements need of the operating system's files.
#pragma once

#include <chrono>

#include "stoker/storage/file_system.h"

namespace stoker {

// As system_files(), but a read goes past the page cache where the system allows it. That may drop
// those bytes from the cache.
FileSystem& uncached_files();

// How long the calling thread has spent in either of the two, since it last asked, on all but the
// content of ReadableFiles: on opening files, asking for their status, and reading a cache.
std::chrono::nanoseconds take_time_spent_opening();

}  // namespace stoker

// What measurements need of the operating system's files.
#pragma once

#include <chrono>

#include "stoker/storage/file_system.h"

namespace stoker {

// As system_files(), but a read goes past the page cache where the system allows it. That may drop
// those bytes from the cache.
FileSystem& uncached_files();

// How long the calling thread has spent on opening files and asking for their status, in either of
// the two, since it last asked.
std::chrono::nanoseconds take_time_spent_opening();

}  // namespace stoker

// What measurements need of the operating system's files.
#pragma once

#include <chrono>

#include "stoker/storage/file_system.h"

namespace stoker {

// Like system_files(), but reads bypass the page cache where the system allows it. That may drop
// those bytes from the cache.
FileSystem& uncached_files();

// The time that the calling thread has spent in system_files() or uncached_files() since it last
// asked, apart from ReadableFile::read(): on opening files, on their status, and on the cache.
std::chrono::nanoseconds take_time_spent_opening();

}  // namespace stoker

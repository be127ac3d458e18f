// Telling by its stamp that a file or folder is as it was.
#pragma once

#include <cstdint>

#include "stoker/storage/read_only_file_system.h"

namespace stoker {

// A file system's clock moves in ticks, and two changes within one tick leave the same stamp. Call
// this between taking a stamp and reading the content. True if the tick is over, so that any later
// change shows; if not, keep nothing under this stamp. Waits out a tick of milliseconds, but not
// one of seconds.
bool settle(const FileStamp& stamp);

// Like settle(), but waits out a tick of seconds too.
void wait_until_settled(const FileStamp& stamp);

uint64_t hash_of(const FileStamp& stamp);

}  // namespace stoker

// The calls on files that differ between Linux and macOS.
#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "stoker/base/descriptor.h"

namespace stoker {

// In nanoseconds since 1970.
int64_t modification_time(const struct stat& facts);
int64_t change_time(const struct stat& facts);

// As stat(), past the attributes that a network file system remembers for up to a minute. Sets at
// least the mode, the device, the inode, the size and those two times.
int stat_at_server(const char* path, struct stat* facts);

// As fstat(), but sets only the size and those two times. A network file system then answers from
// its attribute cache, which a question about the access time would bypass after each read.
int stat_size_and_times(const Descriptor& file, struct stat* facts);

// As fsync(), and on macOS also past the drive's own cache, in which writes may trade places.
int sync_to_disk(const Descriptor& file);

// Whether it is the value of errno by which Linux's network file systems blame their server.
bool is_server_fault(int error);

// The system then reads no more of the file than it is asked for. Only advice.
void turn_off_read_ahead(const Descriptor& file);

// Makes the next read of a range go to the storage. Only advice: unwritten pages stay, and so does
// all that macOS has cached already.
void avoid_page_cache(const Descriptor& file, uint64_t offset, uint64_t size);

// Frees a range of whole blocks, which then read as zeros. False where the file system cannot.
bool punch_hole(const Descriptor& file, uint64_t offset, uint64_t size);

}  // namespace stoker

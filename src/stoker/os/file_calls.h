// The calls on files that differ between Linux and macOS.
#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "stoker/base/descriptor.h"

namespace stoker {

// In nanoseconds since 1970.
int64_t modification_time(const struct stat& facts);
int64_t change_time(const struct stat& facts);

// Like stat(), but bypasses the attribute cache of a network file system, which can be a minute
// old. Sets at least the mode, the device, the inode, the size, and the times of modification and
// change.
int stat_at_server(const char* path, struct stat* facts);

// Like fstat(), but sets only the size and the times of modification and change. A network file
// system then answers from its attribute cache; asked for the access time too, it would go to its
// server after each read.
int stat_size_and_times(const Descriptor& file, struct stat* facts);

// Like fsync(). On macOS it also flushes the drive's own cache, in which writes may be reordered.
int sync_to_disk(const Descriptor& file);

// Whether `error` is the value of errno by which Linux's network file systems report a fault of
// their server.
bool is_server_fault(int error);

// Advises the system to read no more of the file than it is asked for.
void turn_off_read_ahead(const Descriptor& file);

// Makes the next read of a range go to the storage. Only advice: unwritten pages stay, and so does
// all that macOS has cached already.
void avoid_page_cache(const Descriptor& file, uint64_t offset, uint64_t size);

// Frees a range of whole blocks, which then read as zeros. False where the file system cannot.
bool punch_hole(const Descriptor& file, uint64_t offset, uint64_t size);

}  // namespace stoker

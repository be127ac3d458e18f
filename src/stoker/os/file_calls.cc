#include "stoker/os/file_calls.h"

#include <fcntl.h>

#ifdef __linux__
#include <sys/sysmacros.h>
#endif

#include <cerrno>

namespace stoker {
namespace {

// Wraps around after the year 2262, which a file may claim.
int64_t nanoseconds_of(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 +
                              static_cast<uint64_t>(time.tv_nsec));
}

}  // namespace

#ifdef __linux__

int64_t modification_time(const struct stat& facts) { return nanoseconds_of(facts.st_mtim); }
int64_t change_time(const struct stat& facts) { return nanoseconds_of(facts.st_ctim); }

namespace {

// Old kernels and some sandboxes lack statx().
bool lacks_statx() { return errno == ENOSYS || errno == EPERM || errno == EINVAL; }

void copy_size_and_times(const struct statx& found, struct stat* facts) {
  facts->st_size = static_cast<off_t>(found.stx_size);
  facts->st_mtim = {found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec};
  facts->st_ctim = {found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec};
}

}  // namespace

int stat_at_server(const char* path, struct stat* facts) {
  struct statx found = {};
  if (::statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &found) != 0) {
    return lacks_statx() ? ::stat(path, facts) : -1;
  }
  facts->st_mode = found.stx_mode;
  facts->st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
  facts->st_ino = found.stx_ino;
  copy_size_and_times(found, facts);
  return 0;
}

int stat_size_and_times(const Descriptor& file, struct stat* facts) {
  struct statx found = {};
  constexpr unsigned kWanted = STATX_SIZE | STATX_MTIME | STATX_CTIME;
  if (::statx(file.number(), "", AT_EMPTY_PATH, kWanted, &found) != 0) {
    return lacks_statx() ? ::fstat(file.number(), facts) : -1;
  }
  copy_size_and_times(found, facts);
  return 0;
}

int sync_to_disk(const Descriptor& file) { return ::fsync(file.number()); }

bool is_server_fault(int error) { return error == EREMOTEIO; }

void turn_off_read_ahead(const Descriptor& file) {
  ::posix_fadvise(file.number(), 0, 0, POSIX_FADV_RANDOM);
}

void avoid_page_cache(const Descriptor& file, uint64_t offset, uint64_t size) {
  // Pages go only whole, and may be this large.
  constexpr uint64_t kLargestPage = uint64_t{2} << 20;
  const uint64_t start = offset / kLargestPage * kLargestPage;
  const uint64_t end = (offset + size) / kLargestPage * kLargestPage + kLargestPage;
  turn_off_read_ahead(file);
  ::posix_fadvise(file.number(), static_cast<off_t>(start), static_cast<off_t>(end - start),
                  POSIX_FADV_DONTNEED);
}

bool punch_hole(const Descriptor& file, uint64_t offset, uint64_t size) {
  return ::fallocate(file.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(offset), static_cast<off_t>(size)) == 0;
}

#else

int64_t modification_time(const struct stat& facts) { return nanoseconds_of(facts.st_mtimespec); }
int64_t change_time(const struct stat& facts) { return nanoseconds_of(facts.st_ctimespec); }

// Opening a file makes NFS ask its server.
int stat_at_server(const char* path, struct stat* facts) {
  const Descriptor file(::open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  return file ? ::fstat(file.number(), facts) : ::stat(path, facts);
}

int stat_size_and_times(const Descriptor& file, struct stat* facts) {
  return ::fstat(file.number(), facts);
}

// Network file systems refuse the first.
int sync_to_disk(const Descriptor& file) {
  return ::fcntl(file.number(), F_FULLFSYNC) == 0 ? 0 : ::fsync(file.number());
}

bool is_server_fault(int /*error*/) { return false; }

void turn_off_read_ahead(const Descriptor& file) { ::fcntl(file.number(), F_RDAHEAD, 0); }

void avoid_page_cache(const Descriptor& file, uint64_t /*offset*/, uint64_t /*size*/) {
  ::fcntl(file.number(), F_NOCACHE, 1);
}

bool punch_hole(const Descriptor& file, uint64_t offset, uint64_t size) {
  fpunchhole_t hole = {};
  hole.fp_offset = static_cast<off_t>(offset);
  hole.fp_length = static_cast<off_t>(size);
  return ::fcntl(file.number(), F_PUNCHHOLE, &hole) == 0;
}

#endif

}  // namespace stoker

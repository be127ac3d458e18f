#include "stoker/os/file_offsets.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "stoker/base/descriptor.h"
#include "stoker/os/system_paths.h"

namespace stoker {
namespace {

#ifdef __linux__
constexpr const char* kOwnDescriptors = "/proc/self/fd";

// It leads to a file that was renamed or removed, too.
std::string path_to_reopen(int descriptor) {
  return std::string(kOwnDescriptors) + "/" + std::to_string(descriptor);
}
#else
constexpr const char* kOwnDescriptors = "/dev/fd";

std::string path_to_reopen(int descriptor) {
  char path[MAXPATHLEN] = {};
  fcntl(descriptor, F_GETPATH, path);
  return path;
}
#endif

void reopen_in_place(int descriptor, int flags) {
  struct stat old_file{};
  struct stat new_file{};
  if (fstat(descriptor, &old_file) != 0 || !S_ISREG(old_file.st_mode)) return;
  const off_t offset = lseek(descriptor, 0, SEEK_CUR);
  if (offset < 0) return;
  // O_NONBLOCK fails where another process's lease would make the call wait.
  const Descriptor own(open(path_to_reopen(descriptor).c_str(), (flags & O_ACCMODE) | O_NONBLOCK));
  if (!own || fstat(own.number(), &new_file) != 0) return;
  if (new_file.st_dev != old_file.st_dev || new_file.st_ino != old_file.st_ino) return;
  if (fcntl(own.number(), F_SETFL, flags) != 0 || lseek(own.number(), offset, SEEK_SET) < 0) return;
  const int descriptor_flags = fcntl(descriptor, F_GETFD);
  dup2(own.number(), descriptor);
  fcntl(descriptor, F_SETFD, descriptor_flags);
}

}  // namespace

void unshare_file_offsets(const std::vector<int>& writable) {
  for (const int descriptor : numbered_entries(kOwnDescriptors)) {
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0) continue;
    if ((flags & O_ACCMODE) == O_RDONLY || std::ranges::count(writable, descriptor) > 0) {
      reopen_in_place(descriptor, flags);
    }
  }
}

}  // namespace stoker

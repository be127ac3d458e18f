#include "stoker/os/system_paths.h"

#include <fcntl.h>

#include <array>

#include "stoker/base/descriptor.h"

namespace stoker {

std::string read_kernel_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> piece;
  for (ssize_t count = 0; file && (count = read(file.number(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), static_cast<size_t>(count));
  }
  return text;
}

bool names_a_stream(std::string_view path) {
  return path.starts_with("/dev/") || path.starts_with("/proc/");
}

std::string_view caches_in_home() {
#ifdef __APPLE__
  return "Library/Caches";
#else
  return ".cache";
#endif
}

}  // namespace stoker

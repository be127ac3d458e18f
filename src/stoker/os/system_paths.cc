#include "stoker/os/system_paths.h"

#include <dirent.h>
#include <fcntl.h>

#include <array>

#include "stoker/base/descriptor.h"
#include "stoker/text/integer_in.h"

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

std::vector<int> numbered_entries(const std::string& folder) {
  std::vector<int> numbers;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return numbers;
  while (const dirent* entry = readdir(listing)) {
    if (const auto number = integer_in<int>(entry->d_name)) numbers.push_back(*number);
  }
  closedir(listing);
  return numbers;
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

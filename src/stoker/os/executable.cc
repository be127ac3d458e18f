#include "stoker/os/executable.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <filesystem>

#include "stoker/base/error.h"

namespace stoker {

std::string executable_path() {
#ifdef __APPLE__
  char link[4096] = "";
  uint32_t size = sizeof link;
  _NSGetExecutablePath(link, &size);
#else
  const char* link = "/proc/self/exe";
#endif
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(link, error);
  if (error) {
    throw IoError::cannot(error.value(), "find this program's own file",
                          "Was it replaced while it ran, or is /proc missing?");
  }
  return path.string();
}

}  // namespace stoker

#include "stoker/os/cpu_model.h"

#ifdef __APPLE__
#include <sys/sysctl.h>

#include <array>
#else
#include <fstream>
#endif

namespace stoker {

std::string cpu_model() {
#ifdef __APPLE__
  std::array<char, 256> name{};
  size_t size = name.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0);
  return name.data();
#else
  std::ifstream file("/proc/cpuinfo");
  std::string numbers;
  // An empty line ends the first CPU's entry.
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU implementer")) numbers = "implementer " + line.substr(colon + 2);
    if (line.starts_with("CPU part")) numbers += ", part " + line.substr(colon + 2);
  }
  return numbers;
#endif
}

}  // namespace stoker

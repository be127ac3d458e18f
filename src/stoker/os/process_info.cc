#include "stoker/os/process_info.h"

namespace stoker {

std::map<std::string, std::string> process_environment(pid_t id) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : process_environment_entries(id)) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) {
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return variables;
}

}  // namespace stoker

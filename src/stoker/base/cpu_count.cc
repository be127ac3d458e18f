#include "stoker/base/cpu_count.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "stoker/base/cpu_rules.h"
#include "stoker/base/environment.h"
#include "stoker/base/system_paths.h"

namespace stoker {
namespace {

int affinity_of([[maybe_unused]] pid_t process, int otherwise) {
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};  // Linux supports 8,192 CPUs; one set holds 1,024.
  if (sched_getaffinity(process, sizeof mask, mask.data()) == 0) {
    return CPU_COUNT_S(sizeof mask, mask.data());
  }
#endif
  return otherwise;
}

CpuFacts cpu_facts() {
  const int host = std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
  const int affinity = affinity_of(0, host);
  return {.affinity = affinity,
          .parent_affinity = affinity_of(getppid(), affinity),
          .host = host,
          .quota = cgroup_quota(read_kernel_file)};
}

}  // namespace

int process_cpus() { return cpu_share(cpu_facts(), {}); }

int rank_cpus() { return cpu_share(cpu_facts(), local_ranks(own_variable)); }

}  // namespace stoker

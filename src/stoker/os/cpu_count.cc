#include "stoker/os/cpu_count.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "stoker/base/environment.h"
#include "stoker/os/cpu_rules.h"
#include "stoker/os/process_info.h"
#include "stoker/os/system_paths.h"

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

// What note_process_group() has found; 0 outside a group. A forked child inherits them.
std::atomic<int> ranks_seen = 0;
std::atomic<bool> started_the_ranks_seen = false;

Relative relative_of(pid_t id, bool is_child) {
  return {is_child, process_command(id), variables_in(process_environment(id))("LOCAL_RANK")};
}

std::vector<Relative> own_relatives() {
  std::vector<Relative> relatives;
  for (const pid_t id : list_processes()) {
    const std::optional<ProcessInfo> info = inspect_process(id);
    if (info && id != getpid() && (info->parent == getpid() || info->parent == getppid())) {
      relatives.push_back(relative_of(id, info->parent == getpid()));
    }
  }
  return relatives;
}

}  // namespace

int process_cpus() { return cpu_share(cpu_facts(), {}); }

int rank_cpus() {
  std::optional<LocalRanks> seen;
  if (const int count = ranks_seen; count > 0) {
    seen.emplace().count = count;
    seen->started_by_this = started_the_ranks_seen;
  }
  return cpu_share(cpu_facts(), ranks_sharing_cpus(own_variable, seen));
}

void note_process_group(int size) {
  if (size < 2 || local_ranks(own_variable).count > 1) {
    ranks_seen = 0;
    return;
  }
  const LocalRanks ranks = ranks_among(relative_of(getpid(), false), own_relatives(), size);
  started_the_ranks_seen = ranks.started_by_this;
  ranks_seen = ranks.count;
}

}  // namespace stoker

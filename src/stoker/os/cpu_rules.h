// The rules behind cpu_count.h, as functions of what the system and the launcher say.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/os/launcher.h"

namespace stoker {

// The tightest quota, in CPUs, of this process's cgroups (v1 or v2) and of their ancestors.
std::optional<double> cgroup_quota(const Lookup& file);

// This process, a sibling (which has the same parent) or a child.
struct Relative {
  bool is_child = false;
  std::vector<std::string> command;
  std::string local_rank;  // LOCAL_RANK, as it was when the program started
};

// The ranks that a process group of `group_size` has on this host, as the processes show them.
// Lightning's first rank starts the others, each with its LOCAL_RANK. The processes that
// torch.multiprocessing or a shell's loop starts have commands that differ only in numbers.
LocalRanks ranks_among(const Relative& self, const std::vector<Relative>& others, int group_size);

// The ranks that divide the CPUs among them. The launcher's count comes first, then `seen`, which
// is a result of ranks_among(), and then ranks_on_loopback().
LocalRanks ranks_sharing_cpus(const Lookup& variable, const std::optional<LocalRanks>& seen);

struct CpuFacts {
  int affinity = 1;
  int parent_affinity = 1;
  int host = 1;
  std::optional<double> quota;
};

// How many CPUs one rank should use. The ranks divide the CPUs that they have between them, not one
// rank's affinity, so a rank that is bound to CPUs of its own keeps them all.
int cpu_share(const CpuFacts& cpus, const LocalRanks& ranks);

}  // namespace stoker

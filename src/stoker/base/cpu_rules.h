// The rules behind cpu_count.h, as functions of what the system and the launcher say.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace stoker {

// The text of a file or of an environment variable; empty where there is none.
using Lookup = std::function<std::string(const std::string& name)>;

// The tightest quota, in CPUs, of this process's cgroups (v1 or v2) and of their ancestors.
std::optional<double> cgroup_quota(const Lookup& file);

// The ranks that a job has on this host.
struct LocalRanks {
  int count = 1;
  // MPI and Slurm bind ranks to parts of the host. torchrun's are bound, if at all, within its own.
  bool placed_on_host = false;
  // The host's CPUs that the scheduler gave to the job, where it says so.
  std::optional<int> allotted_cpus;
};

LocalRanks local_ranks(const Lookup& variable);

struct CpuFacts {
  int affinity = 1;
  int parent_affinity = 1;
  int host = 1;
  std::optional<double> quota;
};

// The ranks divide the CPUs that they have between them, not one rank's affinity: a rank that is
// bound to CPUs of its own keeps them all.
int cpu_share(const CpuFacts& cpus, const LocalRanks& ranks);

}  // namespace stoker

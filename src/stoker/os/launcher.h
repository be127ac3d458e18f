// What a launcher's environment variables tell the processes that it starts. No other file parses
// them. Each function reads the variables through `variable`, which is usually own_variable.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/environment.h"

namespace stoker {

constexpr int32_t kMostRanks = 1 << 20;

// A process's place in its job.
struct Place {
  int32_t rank = 0;
  int32_t world_size = 0;

  bool is_valid() const { return rank >= 0 && rank < world_size && world_size <= kMostRanks; }
  bool operator==(const Place&) const = default;
};

// A launcher comes before those that may have started it.
enum class Launcher : uint8_t {
  kTorch,      // RANK and WORLD_SIZE, which torchrun sets and init_process_group() reads
  kLightning,  // Lightning's own launcher, on the first host
  kOpenMpi,
  kMpich,  // and Intel MPI
  kMvapich,
  kSlurm,  // srun, but not a batch script, which is one process
};

// The place that one launcher gives, if its variables name a valid one.
std::optional<Place> place_by(Launcher launcher, const Lookup& variable);

// The place that the innermost launcher gives.
std::optional<Place> launcher_place(const Lookup& variable);

// The rank of launcher_place(), or else a rank that was set without a world size.
std::optional<int32_t> launcher_rank(const Lookup& variable);

// Such as "RANK=2 WORLD_SIZE=2", where those two speak of other ranks but name no valid place.
// Otherwise empty.
std::string broken_torch_place(const Lookup& variable);

// Whether torchrun or Slurm has started the job again after a failure.
bool is_restart(const Lookup& variable);

// A name that all ranks of one launch share, and no other launch on the host has. Empty unless the
// process is one of several ranks.
std::string launch_name(const Lookup& variable);

// Whether mpirun or srun joins this process's output to that of the other hosts' ranks.
bool output_is_gathered(const Lookup& variable);

// The ranks that a job has on this host.
struct LocalRanks {
  int count = 1;
  // False if no launcher states the count, or if only MPI or Slurm state that it is 1: the script
  // may then start further ranks itself.
  bool is_stated = false;
  // MPI and Slurm bind ranks to parts of the host. torchrun's ranks stay within torchrun's CPUs.
  bool placed_on_host = false;
  // How many of the host's CPUs the scheduler gave to the job, if it says so.
  std::optional<int> allotted_cpus;
  // This rank started the others, so they inherit its CPUs and not its parent's.
  bool started_by_this = false;
};

LocalRanks local_ranks(const Lookup& variable);

// The world size of a job whose ranks meet on the loopback address, and so share this host. It is 1
// for any other job.
int ranks_on_loopback(const Lookup& variable);

// The hosts of a job, and where they can meet.
struct JobHosts {
  bool are_several = false;
  std::string job{};  // the same on all hosts of the job
  // Names or addresses, any of which may lead to the host of rank 0.
  std::vector<std::string> first_host{};
  std::optional<bool> is_first_host{};  // none if the launcher does not tell
  std::string node_rank{};
  std::string secret{};  // one that the launcher gives to all hosts, or empty
};

JobHosts job_hosts(const Lookup& variable);

// Forms of a variable's name, of which every launcher passes at least one to its ranks. Open MPI
// passes only those that start with OMPI_, and `srun --export` only those that start with SLURM_.
std::vector<std::string> names_passed_on(const std::string& name);

// Whether Slurm or PBS has allotted several hosts to the job.
bool has_several_hosts_allotted(const Lookup& variable);

// The first `count` hosts of Slurm's "a,n[01-04,7]" or Open MPI's "a,n[2:1-4,7]@0(6)".
std::vector<std::string> first_hosts(std::string_view list, size_t count);

}  // namespace stoker

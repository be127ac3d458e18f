#pragma once

namespace stoker {

// The CPUs that this process can keep busy: its affinity, capped by its cgroup's quota. At least 1.
int process_cpus();

// This rank's share of them, where the launcher's variables tell of other ranks on the host that
// run on the same CPUs. At least 1.
int rank_cpus();

}  // namespace stoker

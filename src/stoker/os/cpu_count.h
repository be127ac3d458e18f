#pragma once

namespace stoker {

// The CPUs that this process can keep busy: its affinity, capped by its cgroup's quota. At least 1.
int process_cpus();

// This rank's share of process_cpus(), which is smaller if the launcher's variables or
// note_process_group() tell of other ranks that run on the same CPUs. At least 1.
int rank_cpus();

// Tells rank_cpus() that this process is in a group of `size` ranks that have all started, or with
// 0 that it is in none. Unless the launcher states how many are on this host, it counts them among
// the host's processes. It asks no other rank, so any of them may call it alone.
void note_process_group(int size);

}  // namespace stoker

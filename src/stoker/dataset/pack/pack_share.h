#pragma once

namespace stoker {

// This process's place among those that write one pack.
struct PackShare {
  int rank = 0;
  int world_size = 1;

  bool is_split() const { return world_size > 1; }
};

// This process's share, from the variables of torchrun, Open MPI, MVAPICH, MPICH, Intel MPI or
// srun. Without them it is rank 0 of 1.
PackShare launcher_share();

}  // namespace stoker

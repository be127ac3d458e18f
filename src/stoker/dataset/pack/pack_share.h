#pragma once

namespace stoker {

// This process's place among those that write one pack.
struct PackShare {
  int rank = 0;
  int world_size = 1;

  bool is_split() const { return world_size > 1; }
};

// By the variables of torchrun, Open MPI, MVAPICH, MPICH, Intel MPI or srun. Alone without them.
PackShare launcher_share();

}  // namespace stoker

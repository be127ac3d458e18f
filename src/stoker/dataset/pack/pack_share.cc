#include "stoker/dataset/pack/pack_share.h"

#include <array>
#include <utility>

#include "stoker/base/environment.h"
#include "stoker/text/integer_in.h"

namespace stoker {
namespace {

// -1 unless the variable is a number.
int number_in(const char* variable) { return integer_in<int>(own_variable(variable)).value_or(-1); }

}  // namespace

PackShare launcher_share() {
  // A launcher comes before those that may have started it. Only srun sets the step's size: a batch
  // script has the job's, and is one process.
  constexpr std::array<std::pair<const char*, const char*>, 5> kLaunchers = {
      {{"RANK", "WORLD_SIZE"},
       {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
       {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
       {"PMI_RANK", "PMI_SIZE"},
       {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}};
  for (const auto& [rank, size] : kLaunchers) {
    const PackShare share = {number_in(rank), number_in(size)};
    if (share.rank >= 0 && share.rank < share.world_size && share.is_split()) return share;
  }
  return {};
}

}  // namespace stoker

#include "stoker/dataset/pack_share.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace stoker {
namespace {

// -1 unless the variable is a number.
int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value == nullptr ? "" : value;
  int number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  return end == text.data() + text.size() ? number : -1;
}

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

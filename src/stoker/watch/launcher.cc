#include "stoker/watch/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

namespace stoker {
namespace {

std::optional<Place> place_from(const std::string& rank, const std::string& size) {
  Place place{-1, 0};
  std::from_chars(rank.data(), rank.data() + rank.size(), place.rank);
  std::from_chars(size.data(), size.data() + size.size(), place.world_size);
  const bool is_sound =
      place.rank >= 0 && place.rank < place.world_size && place.world_size <= kMostRanks;
  return is_sound ? std::optional(place) : std::nullopt;
}

}  // namespace

std::optional<Place> launcher_place(const Lookup& variable) {
  if (auto place = place_from(variable("RANK"), variable("WORLD_SIZE"))) return place;
  // Lightning's own launcher sets no RANK.
  if (variable("NODE_RANK") == "0") {
    if (auto place = place_from(variable("LOCAL_RANK"), variable("WORLD_SIZE"))) return place;
  }
  for (const std::string prefix : {"OMPI_COMM_WORLD_", "PMI_", "MV2_COMM_WORLD_"}) {
    if (auto place = place_from(variable(prefix + "RANK"), variable(prefix + "SIZE"))) return place;
  }
  // A batch script has SLURM_PROCID too, but is in no step.
  return place_from(variable("SLURM_PROCID"), variable("SLURM_STEP_NUM_TASKS"));
}

std::string launch_name(const Lookup& variable) {
  const std::optional<Place> place = launcher_place(variable);
  if (!place || place->world_size < 2) return {};
  const auto of = [&](std::initializer_list<const char*> names) {
    std::string text;
    for (const char* name : names) text += variable(name) + "\n";
    return text.size() == names.size() ? "" : text + std::to_string(place->world_size);
  };
  if (!variable("RANK").empty()) {
    const std::string name = of({"TORCHELASTIC_RUN_ID", "MASTER_PORT"});
    if (!name.empty()) return name + variable("TORCHELASTIC_RESTART_COUNT");
  }
  const std::string name = of({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME",
                               "SLURM_JOB_ID", "SLURM_STEP_ID", "OMPI_MCA_orte_hnp_uri"});
  // MPICH names a launch only over its own protocol, but one proxy starts all of a host's ranks.
  return name.empty() && !variable("PMI_RANK").empty() ? "parent " + std::to_string(getppid())
                                                       : name;
}

bool output_is_gathered(const Lookup& variable) {
  return variable("RANK").empty() && !launch_name(variable).empty();
}

bool starts_ranks(std::span<const std::string> command) {
  constexpr std::array<std::string_view, 6> kLaunchers = {"mpirun",  "mpiexec",   "orterun",
                                                          "prterun", "deepspeed", "torchrun"};
  if (command.empty()) return false;
  const std::string_view path = command.front();
  const std::string_view program = path.substr(path.rfind('/') + 1);
  return std::ranges::count(kLaunchers, program.substr(0, program.find('.'))) > 0 ||
         (command.size() > 2 && command[1] == "-m" && command[2] == "torch.distributed.run");
}

bool has_own_supervisor(std::span<const std::string> command) {
  const auto is_stoker_run = [](std::string_view program, std::string_view next) {
    return program.substr(program.rfind('/') + 1) == "stoker" && next == "run";
  };
  return std::ranges::adjacent_find(command, is_stoker_run) != command.end();
}

}  // namespace stoker

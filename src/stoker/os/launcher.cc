#include "stoker/os/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

struct PlaceVariables {
  const char* rank;
  const char* world_size;
};

// In the order of Launcher.
constexpr std::array<PlaceVariables, 6> kPlaceVariables = {{
    {"RANK", "WORLD_SIZE"},
    {"LOCAL_RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}};

// The number that the variable starts with, or -1.
int number_in(const Lookup& variable, const char* name) {
  return leading_integer(variable(name), -1);
}

// Either field is -1 if its variable holds no number.
Place unchecked_place(size_t launcher, const Lookup& variable) {
  // Lightning sets no RANK, and LOCAL_RANK equals the rank only on the first host.
  if (static_cast<Launcher>(launcher) == Launcher::kLightning && variable("NODE_RANK") != "0") {
    return {-1, -1};
  }
  const PlaceVariables& names = kPlaceVariables.at(launcher);
  return {number_in(variable, names.rank), number_in(variable, names.world_size)};
}

bool names_loopback(std::string_view host) {
  return host.starts_with("127.") || host == "localhost" || host == "::1";
}

// Slurm writes the counts of all nodes in a row: "4(x2),3" is 4, 4, 3. Returns -1 if `node` has
// none.
int slurm_tasks(std::string_view counts, int node) {
  for (const std::string_view run : split(counts, ',')) {
    const size_t times = run.find('x');
    const int nodes =
        times == std::string_view::npos ? 1 : leading_integer(run.substr(times + 1), 1);
    node -= std::max(nodes, 1);
    if (node < 0) return leading_integer(run, -1);
  }
  return -1;
}

// Open MPI gives rank 0 to mpirun's host or, if that has no slot, to the next in its list.
JobHosts hosts_by_open_mpi(const Lookup& variable) {
  JobHosts launch;
  launch.are_several = number_in(variable, "OMPI_COMM_WORLD_LOCAL_SIZE") <
                       number_in(variable, "OMPI_COMM_WORLD_SIZE");
  launch.job = variable("PMIX_NAMESPACE");
  launch.secret = variable("OMPI_MCA_orte_precondition_transports");
  // "1234.0;tcp://10.0.0.1,10.1.0.1:5678"
  const std::string mpirun = variable("OMPI_MCA_orte_hnp_uri");
  if (const size_t start = mpirun.find("tcp://"); start != std::string::npos) {
    const std::string rest = mpirun.substr(start + 6);
    for (const std::string_view address :
         split_at_any(std::string_view(rest).substr(0, rest.find(':')), ",")) {
      launch.first_host.emplace_back(address);
    }
    const auto nodes = first_hosts(variable("OMPI_MCA_orte_node_regex"), 2);
    if (nodes.size() == 2) launch.first_host.push_back(nodes[1]);
  }
  return launch;
}

}  // namespace

std::optional<Place> place_by(Launcher launcher, const Lookup& variable) {
  const Place place = unchecked_place(static_cast<size_t>(launcher), variable);
  return place.is_valid() ? std::optional(place) : std::nullopt;
}

std::optional<Place> launcher_place(const Lookup& variable) {
  for (size_t launcher = 0; launcher < kPlaceVariables.size(); ++launcher) {
    if (const Place place = unchecked_place(launcher, variable); place.is_valid()) return place;
  }
  return std::nullopt;
}

std::string broken_torch_place(const Lookup& variable) {
  const std::string rank = variable("RANK");
  const std::string size = variable("WORLD_SIZE");
  const bool is_alone = (rank.empty() || rank == "0" || (rank == "-1" && size.empty())) &&
                        (size.empty() || size == "1");
  if (is_alone || place_by(Launcher::kTorch, variable)) return "";
  return printable("RANK=" + rank + " WORLD_SIZE=" + size);
}

std::optional<int32_t> launcher_rank(const Lookup& variable) {
  if (const std::optional<Place> place = launcher_place(variable)) return place->rank;
  for (size_t launcher = 0; launcher < kPlaceVariables.size(); ++launcher) {
    if (const int32_t rank = unchecked_place(launcher, variable).rank; rank >= 0) return rank;
  }
  return std::nullopt;
}

bool is_restart(const Lookup& variable) {
  return number_in(variable, "TORCHELASTIC_RESTART_COUNT") > 0 ||
         number_in(variable, "SLURM_RESTART_COUNT") > 0;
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

LocalRanks local_ranks(const Lookup& variable) {
  int placed = number_in(variable, "OMPI_COMM_WORLD_LOCAL_SIZE");
  if (placed < 1) placed = number_in(variable, "MPI_LOCALNRANKS");
  // Only srun sets the step's variables. A batch script has the job's, and is one process.
  if (placed < 1) {
    placed = slurm_tasks(variable("SLURM_STEP_TASKS_PER_NODE"),
                         std::max(number_in(variable, "SLURM_NODEID"), 0));
  }
  const int by_torchrun = number_in(variable, "LOCAL_WORLD_SIZE");
  const int cpus = number_in(variable, "SLURM_CPUS_ON_NODE");
  return {.count = by_torchrun > 0 ? by_torchrun : std::max(placed, 1),
          .is_stated = by_torchrun > 0 || placed > 1,
          .placed_on_host = placed > 1,
          .allotted_cpus = cpus > 0 ? std::optional(cpus) : std::nullopt};
}

int ranks_on_loopback(const Lookup& variable) {
  if (!names_loopback(variable("MASTER_ADDR")) || variable("LOCAL_RANK").empty()) return 1;
  return std::max(number_in(variable, "WORLD_SIZE"), 1);
}

JobHosts job_hosts(const Lookup& variable) {
  const auto number = [&](const char* name) { return number_in(variable, name); };
  const std::string master = variable("MASTER_ADDR");
  const bool has_master = !master.empty() && !names_loopback(master);
  JobHosts launch;
  // Only the host of rank 0 has a rank that equals its place on the host.
  const auto set_is_first = [&](const char* rank, const char* local_rank) {
    if (number(local_rank) >= 0) launch.is_first_host = number(rank) == number(local_rank);
  };
  if (number("OMPI_COMM_WORLD_SIZE") > 1) {
    launch = hosts_by_open_mpi(variable);
    set_is_first("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK");
  } else if (number("SLURM_STEP_NUM_NODES") > 1) {
    launch = {true, variable("SLURM_JOB_ID") + '.' + variable("SLURM_STEP_ID"),
              first_hosts(variable("SLURM_STEP_NODELIST"), 1), number("SLURM_NODEID") == 0};
    return launch;
  } else if (number("PMI_SIZE") > 1 && number("MPI_LOCALNRANKS") > 0) {
    launch = {number("MPI_LOCALNRANKS") < number("PMI_SIZE"), variable("MASTER_PORT")};
    set_is_first("PMI_RANK", "MPI_LOCALRANKID");
  } else {
    const int local = number("LOCAL_WORLD_SIZE");
    const bool is_numbered = number("WORLD_SIZE") > 1 || number("NODE_RANK") >= 0;
    launch = {local > 0 ? local < number("WORLD_SIZE") : has_master && is_numbered,
              variable("MASTER_PORT")};
    launch.node_rank = variable(local > 0 ? "GROUP_RANK" : "NODE_RANK");
    if (number("RANK") == 0 || launch.node_rank == "0") launch.is_first_host = true;
    if (!master.empty() && !has_master) launch.first_host = {master};
  }
  if (has_master) launch.first_host.insert(launch.first_host.begin(), master);
  return launch;
}

std::vector<std::string> names_passed_on(const std::string& name) {
  return {"OMPI_" + name, "SLURM_" + name};
}

bool has_several_hosts_allotted(const Lookup& variable) {
  return number_in(variable, "SLURM_JOB_NUM_NODES") > 1 || number_in(variable, "PBS_NUM_NODES") > 1;
}

std::vector<std::string> first_hosts(std::string_view list, size_t count) {
  list = list.substr(0, list.find('@'));
  std::vector<std::string> hosts;
  while (!list.empty() && hosts.size() < count) {
    const size_t open = list.find_first_of("[,");
    if (open == std::string_view::npos || list[open] == ',') {
      hosts.emplace_back(list.substr(0, open));
      list.remove_prefix(std::min(hosts.back().size() + 1, list.size()));
      continue;
    }
    const size_t close = list.find(']', open);
    if (close == std::string_view::npos) break;
    const size_t end = std::min(list.find(',', close), list.size());
    std::string_view ranges = list.substr(open + 1, close - open - 1);
    int width = 0;
    if (const size_t colon = ranges.find(':'); colon != std::string_view::npos) {
      width = std::clamp(leading_integer(ranges, -1), 0, 16);
      ranges.remove_prefix(colon + 1);
    }
    for (const std::string_view range : split_at_any(ranges, ",")) {
      const std::string_view first = range.substr(0, range.find('-'));
      const int last = leading_integer(range.substr(range.find('-') + 1), -1);
      for (int64_t n = leading_integer(first, -1); n >= 0 && n <= last && hosts.size() < count;
           ++n) {
        hosts.push_back(fmt::format("{}{:0{}}{}", list.substr(0, open), n,
                                    std::max(width, static_cast<int>(first.size())),
                                    list.substr(close + 1, end - close - 1)));
      }
    }
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return hosts;
}

}  // namespace stoker

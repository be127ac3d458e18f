#include "stoker/watch/hosts/meeting.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "stoker/base/error.h"
#include "stoker/base/version.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::span {
namespace {

using Names = std::initializer_list<const char*>;

// Above the ports that Linux hands out, and far from those that people choose.
constexpr int kFirstPort = 61000;
constexpr int kPorts = 4000;

// Its leading digits, or -1.
int leading_number(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// What a launcher says of its job.
struct Launch {
  bool spans_hosts = false;
  std::string job{};
  std::vector<std::string> hosts{};
  std::optional<bool> is_here{};
  std::string node_rank{};
  std::string secret{};
};

// torchrun and Accelerate take hyphens and underscores alike.
std::string option_of(std::span<const std::string> command, Names names) {
  for (size_t i = 1; i < command.size(); ++i) {
    const size_t equals = command[i].find('=');
    std::string name = command[i].substr(0, equals);
    std::ranges::replace(name, '_', '-');
    if (std::ranges::count(names, name) == 0) continue;
    if (equals != std::string::npos) return command[i].substr(equals + 1);
    if (i + 1 < command.size()) return command[i + 1];
  }
  return "";
}

// Around torchrun or `accelerate launch`, which are started on each host.
Launch launch_by_command(std::span<const std::string> command, const Lookup& variable) {
  const auto setting = [&](Names options, const char* fallback) {
    const std::string value = option_of(command, options);
    return value.empty() ? variable(fallback) : value;
  };
  const std::string nodes = setting({"--nnodes", "--num-machines"}, "PET_NNODES");
  Launch launch;
  launch.spans_hosts = leading_number(nodes.substr(nodes.find(':') + 1)) > 1;
  launch.node_rank = setting({"--node-rank", "--machine-rank"}, "PET_NODE_RANK");
  if (const auto meets = read_endpoint(setting({"--rdzv-endpoint"}, "PET_RDZV_ENDPOINT"))) {
    launch.hosts = {meets->host};
    launch.job = fmt::format("{} {}", meets->port, setting({"--rdzv-id"}, "PET_RDZV_ID"));
    return launch;
  }
  const std::string master = setting({"--master-addr", "--main-process-ip"}, "PET_MASTER_ADDR");
  if (!master.empty()) launch.hosts = {master};
  launch.job = setting({"--master-port", "--main-process-port"}, "PET_MASTER_PORT");
  if (!launch.node_rank.empty()) launch.is_here = launch.node_rank == "0";
  return launch;
}

// Open MPI gives rank 0 to mpirun's host or, if that has no slot, to the next in its list.
Launch launch_by_open_mpi(const Lookup& variable) {
  Launch launch;
  launch.spans_hosts = leading_number(variable("OMPI_COMM_WORLD_LOCAL_SIZE")) <
                       leading_number(variable("OMPI_COMM_WORLD_SIZE"));
  launch.job = variable("PMIX_NAMESPACE");
  launch.secret = variable("OMPI_MCA_orte_precondition_transports");
  // "1234.0;tcp://10.0.0.1,10.1.0.1:5678"
  const std::string mpirun = variable("OMPI_MCA_orte_hnp_uri");
  if (const size_t start = mpirun.find("tcp://"); start != std::string::npos) {
    const std::string rest = mpirun.substr(start + 6);
    for (const std::string_view address :
         split_at_any(std::string_view(rest).substr(0, rest.find(':')), ",")) {
      launch.hosts.emplace_back(address);
    }
    const auto nodes = first_hosts(variable("OMPI_MCA_orte_node_regex"), 2);
    if (nodes.size() == 2) launch.hosts.push_back(nodes[1]);
  }
  return launch;
}

// Inside a launcher, or with the variables set by hand or by a scheduler.
Launch launch_by_variables(const Lookup& variable) {
  const auto number = [&](const char* name) { return leading_number(variable(name)); };
  const std::string master = variable("MASTER_ADDR");
  const auto master_address = IpAddress::parse(master);
  const bool has_master = !master.empty() && master != "localhost" &&
                          !(master_address && master_address->is_loopback());
  Launch launch;
  // Only the host of rank 0 has a rank that equals its place on the host.
  const auto set_is_here = [&](const char* rank, const char* local_rank) {
    if (number(local_rank) >= 0) launch.is_here = number(rank) == number(local_rank);
  };
  if (number("OMPI_COMM_WORLD_SIZE") > 1) {
    launch = launch_by_open_mpi(variable);
    set_is_here("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK");
  } else if (number("SLURM_STEP_NUM_NODES") > 1) {
    launch = {true, variable("SLURM_JOB_ID") + '.' + variable("SLURM_STEP_ID"),
              first_hosts(variable("SLURM_STEP_NODELIST"), 1), number("SLURM_NODEID") == 0};
    return launch;
  } else if (number("PMI_SIZE") > 1 && number("MPI_LOCALNRANKS") > 0) {
    launch = {number("MPI_LOCALNRANKS") < number("PMI_SIZE"), variable("MASTER_PORT")};
    set_is_here("PMI_RANK", "MPI_LOCALRANKID");
  } else {
    const int local = number("LOCAL_WORLD_SIZE");
    const bool is_numbered = number("WORLD_SIZE") > 1 || number("NODE_RANK") >= 0;
    launch = {local > 0 ? local < number("WORLD_SIZE") : has_master && is_numbered,
              variable("MASTER_PORT")};
    launch.node_rank = variable(local > 0 ? "GROUP_RANK" : "NODE_RANK");
    if (number("RANK") == 0 || launch.node_rank == "0") launch.is_here = true;
    if (!master.empty() && !has_master) launch.hosts = {master};
  }
  if (has_master) launch.hosts.insert(launch.hosts.begin(), master);
  return launch;
}

}  // namespace

std::optional<IpAddress> Meeting::loopback() const {
  const auto address = hosts[0] == "localhost" ? IpAddress::loopback() : IpAddress::parse(hosts[0]);
  return address && address->is_loopback() ? address : std::nullopt;
}

std::optional<Endpoint> read_endpoint(std::string_view text) {
  Endpoint endpoint;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']') && !IpAddress::parse(text)) {
    const int port = leading_number(text.substr(colon + 1));
    if (port < 1 || port > UINT16_MAX || std::to_string(port) != text.substr(colon + 1)) return {};
    endpoint.port = static_cast<uint16_t>(port);
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const auto is_plain = [](char c) {
    return is_letter_or_digit(c) || c == '.' || c == '-' || c == '_';
  };
  if (text.empty() || (!std::ranges::all_of(text, is_plain) && !IpAddress::parse(text))) return {};
  endpoint.host = text;
  return endpoint;
}

Digest meeting_key(std::string_view secret, std::string_view job) {
  return hmac_sha256(as_bytes(secret), as_bytes(fmt::format("stoker {} {}", version(), job)));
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
      width = std::clamp(leading_number(ranges), 0, 16);
      ranges.remove_prefix(colon + 1);
    }
    for (const std::string_view range : split_at_any(ranges, ",")) {
      const std::string_view first = range.substr(0, range.find('-'));
      const int last = leading_number(range.substr(range.find('-') + 1));
      for (int64_t n = leading_number(first); n >= 0 && n <= last && hosts.size() < count; ++n) {
        hosts.push_back(fmt::format("{}{:0{}}{}", list.substr(0, open), n,
                                    std::max(width, static_cast<int>(first.size())),
                                    list.substr(close + 1, end - close - 1)));
      }
    }
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return hosts;
}

MeetingPlan plan_meeting(std::span<const std::string> command, const Lookup& variable,
                         std::string_view coordinator) {
  const Launch outer = launch_by_variables(variable);
  Launch launch = launch_by_command(command, variable);
  if (!launch.spans_hosts || (launch.hosts.empty() && outer.spans_hosts)) launch = outer;
  // mpirun's own secret reaches every host, and STOKER_TOKEN perhaps only mpirun's.
  const std::string secret =
      outer.spans_hosts && !outer.secret.empty() ? outer.secret : variable("STOKER_TOKEN");

  uint16_t port = 0;
  if (!coordinator.empty()) {
    const std::optional<Endpoint> given = read_endpoint(coordinator);
    if (!given) {
      throw UsageError(fmt::format("--coordinator takes HOST or HOST:PORT, not \"{}\".",
                                   printable(coordinator)));
    }
    launch.hosts = {given->host};
    launch.is_here.reset();
    port = given->port;
  } else if (!launch.spans_hosts) {
    return {};
  }
  if (secret.empty()) {
    return {.why_alone =
                "the hosts share no secret. Give them all the same long, random "
                "STOKER_TOKEN to have the job watched as a whole."};
  }
  if (launch.hosts.empty()) {
    return {.why_alone =
                "the launcher does not tell where the hosts can meet. Set MASTER_ADDR, or "
                "pass --coordinator HOST."};
  }
  if (port == 0) port = kFirstPort + load<uint32_t>(sha256(as_bytes(launch.job)).data()) % kPorts;
  return {Meeting{launch.hosts, port, meeting_key(secret, launch.job), launch.is_here,
                  host_name() + ' ' + launch.node_rank}};
}

}  // namespace stoker::span

#include "stoker/watch/hosts/meeting.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "stoker/base/error.h"
#include "stoker/base/version.h"
#include "stoker/os/launcher.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::watch::hosts {
namespace {

using Names = std::initializer_list<const char*>;

// Above the ports that Linux hands out, and far from those that people choose.
constexpr int kFirstPort = 61000;
constexpr int kPorts = 4000;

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
JobHosts hosts_by_command(std::span<const std::string> command, const Lookup& variable) {
  const auto setting = [&](Names options, const char* fallback) {
    const std::string value = option_of(command, options);
    return value.empty() ? variable(fallback) : value;
  };
  const std::string nodes = setting({"--nnodes", "--num-machines"}, "PET_NNODES");
  JobHosts launch;
  launch.are_several = leading_integer(nodes.substr(nodes.find(':') + 1), -1) > 1;
  launch.node_rank = setting({"--node-rank", "--machine-rank"}, "PET_NODE_RANK");
  if (const auto meets = read_endpoint(setting({"--rdzv-endpoint"}, "PET_RDZV_ENDPOINT"))) {
    launch.first_host = {meets->host};
    launch.job = fmt::format("{} {}", meets->port, setting({"--rdzv-id"}, "PET_RDZV_ID"));
    return launch;
  }
  const std::string master = setting({"--master-addr", "--main-process-ip"}, "PET_MASTER_ADDR");
  if (!master.empty()) launch.first_host = {master};
  launch.job = setting({"--master-port", "--main-process-port"}, "PET_MASTER_PORT");
  if (!launch.node_rank.empty()) launch.is_first_host = launch.node_rank == "0";
  return launch;
}

std::string how_to_share(const Lookup& variable) {
  constexpr const char* kToken = "export STOKER_TOKEN=$(openssl rand -hex 16)";
  if (place_by(Launcher::kOpenMpi, variable))
    return fmt::format("type `{}`, and pass mpirun `-x STOKER_TOKEN`", kToken);
  if (output_is_gathered(variable)) return fmt::format("type `{}` before the launcher", kToken);
  return fmt::format("type `{}`, and give STOKER_TOKEN that same value on every host", kToken);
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
    const int port = leading_integer(text.substr(colon + 1), -1);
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

MeetingPlan plan_meeting(std::span<const std::string> command, const Lookup& variable,
                         std::string_view coordinator,
                         const std::function<std::string()>& secret_at_home) {
  const JobHosts outer = job_hosts(variable);
  JobHosts launch = hosts_by_command(command, variable);
  if (!launch.are_several || (launch.first_host.empty() && outer.are_several)) launch = outer;
  // mpirun's own secret reaches every host, and STOKER_TOKEN perhaps only mpirun's.
  const std::string secret =
      outer.are_several && !outer.secret.empty() ? outer.secret : variable("STOKER_TOKEN");

  uint16_t port = 0;
  if (!coordinator.empty()) {
    const std::optional<Endpoint> given = read_endpoint(coordinator);
    if (!given) {
      throw UsageError(fmt::format("--coordinator takes HOST or HOST:PORT, not \"{}\".",
                                   printable(coordinator)));
    }
    launch.first_host = {given->host};
    launch.is_first_host.reset();
    port = given->port;
  } else if (!launch.are_several) {
    return {};
  }
  if (launch.first_host.empty()) {
    return {.why_alone =
                "the launcher does not tell where the hosts can meet. Put Stoker first, as in "
                "`stoker run -- mpirun ...`, or name rank 0's host with --coordinator HOST."};
  }
  if (port == 0) port = kFirstPort + load<uint32_t>(sha256(as_bytes(launch.job)).data()) % kPorts;
  return {Meeting{launch.first_host, port,
                  meeting_key(secret.empty() ? secret_at_home() : secret, launch.job),
                  launch.is_first_host, host_name() + ' ' + launch.node_rank,
                  secret.empty() ? how_to_share(variable) : ""}};
}

}  // namespace stoker::watch::hosts

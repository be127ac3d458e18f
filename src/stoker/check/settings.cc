#include "stoker/check/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

// NCCL takes a name as a prefix, unless "=" comes first.
std::string nccl_name(const Measurements& measurements, const std::string& name) {
  for (const HostMeasurement& host : measurements.hosts) {
    for (const Interface& other : host.facts.interfaces) {
      if (other.name != name && other.name.starts_with(name)) return '=' + name;
    }
  }
  return name;
}

std::string hosts_option(const Measurements& measurements, const std::vector<size_t>& hosts) {
  std::vector<std::string> items;
  int ranks = 0;
  bool needs_file = false;
  for (const size_t host : hosts) {
    const HostEntry& entry = measurements.hosts[host].entry;
    if (entry.slots == 0) continue;
    items.push_back(entry.slots == 1 ? entry.login()
                                     : fmt::format("{}:{}", entry.login(), entry.slots));
    ranks += entry.slots;
    needs_file = needs_file || entry.ssh_port != 0;
  }
  if (items.empty()) return "";
  const std::string file =
      needs_file ? fmt::format("--hostfile {} ", pasteable(measurements.host_file)) : "";
  return fmt::format("-np {} {}-H {}", ranks, file, joined(items, ","));
}

using HostsByPython = std::vector<std::pair<std::string, std::vector<size_t>>>;

// Each Python by the whole path that was checked, since a login's PATH may lead to another. A host
// that has not told is taken to be like the one before it.
HostsByPython by_python(const Measurements& measurements, const std::vector<size_t>& hosts) {
  HostsByPython parts;
  for (const size_t host : hosts) {
    std::string path = measurements.hosts[host].facts.python_path;
    if (path.empty()) path = parts.empty() ? "python3" : parts.back().first;
    auto part = std::ranges::find(parts, path, &HostsByPython::value_type::first);
    if (part == parts.end()) part = parts.insert(part, {path, {}});
    part->second.push_back(host);
  }
  return parts;
}

std::string mpirun_line(const Measurements& measurements, const Settings& settings) {
  // A tree of logins would need every host to log in to the others, which was not tested.
  std::string line = "mpirun --bind-to none --mca plm_rsh_no_tree_spawn 1 ";
  if (!measurements.rsh.empty()) {
    line += fmt::format("--mca plm_rsh_agent {} ", pasteable(joined(measurements.rsh, " ")));
  }
  std::vector<std::string> programs;
  for (const Settings::Group& group : settings.groups) {
    for (const auto& [python, places] : by_python(measurements, group.hosts)) {
      const std::string hosts = hosts_option(measurements, places);
      if (hosts.empty()) continue;
      programs.push_back(
          fmt::format("{} -x {} -x {} -x MASTER_ADDR={} -x MASTER_PORT=29500 {} train.py", hosts,
                      group.gloo, group.nccl, settings.master_address, pasteable(python)));
    }
  }
  return fmt::format("{}{} {}", line, settings.open_mpi, joined(programs, " : "));
}

}  // namespace

std::optional<Settings> find_settings(const Measurements& measurements, const Topology& topology) {
  const std::vector<HostMeasurement>& hosts = measurements.hosts;
  std::vector<size_t> order = topology.answered();
  if (topology.is_one_machine() && order.size() < hosts.size()) return std::nullopt;
  std::erase_if(order, [&](size_t host) { return topology.chosen(host) == nullptr; });
  if (order.empty()) return std::nullopt;
  // Open MPI gives rank 0 to the host that it runs on.
  std::ranges::stable_partition(order, [&](size_t host) { return hosts[host].is_here; });

  Settings settings;
  settings.mpirun_host = order[0];
  std::ranges::stable_partition(order, [&](size_t host) { return hosts[host].entry.slots > 0; });
  settings.master_address = topology.chosen(order[0])->address.text();
  std::vector<std::string> names;
  std::vector<std::string> subnets;
  for (const size_t host : order) {
    const Interface& chosen = *topology.chosen(host);
    add_once(subnets, chosen.subnet());
    add_once(names, chosen.name);
    if (settings.groups.size() < names.size()) {
      settings.groups.push_back(
          {{},
           pasteable("GLOO_SOCKET_IFNAME=" + chosen.name),
           pasteable("NCCL_SOCKET_IFNAME=" + nccl_name(measurements, chosen.name))});
    }
    const auto group = static_cast<size_t>(std::ranges::find(names, chosen.name) - names.begin());
    settings.groups[group].hosts.push_back(host);
  }
  // A host that is still to be mended is taken to be like the first.
  for (size_t host = 0; host < hosts.size(); ++host) {
    if (topology.chosen(host) == nullptr) settings.groups[0].hosts.push_back(host);
  }
  settings.open_mpi = fmt::format("--mca btl_tcp_if_include {0} --mca oob_tcp_if_include {0}",
                                  pasteable(names.size() == 1 ? names[0] : joined(subnets, ",")));
  settings.mpirun = mpirun_line(measurements, settings);
  return settings;
}

}  // namespace stoker::check

#include "stoker/check/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "stoker/check/case.h"
#include "stoker/text/humanize.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

void add_notes(Case& subject) {
  const Topology& topology = subject.topology;
  std::vector<std::string>& notes = subject.diagnosis.notes;
  std::map<std::string, HostSet> by_hostname;
  HostSet unresolved;
  HostSet unversioned;
  for (const size_t host : topology.answered()) {
    const HostFacts& facts = subject.host(host).facts;
    by_hostname[facts.hostname].insert(host);
    if (!topology.is_one_machine() && !topology.gloo_address(host)) unresolved.insert(host);
    if (!facts.versions.contains("python")) unversioned.insert(host);
  }
  for (const auto& [hostname, hosts] : by_hostname) {
    if (hosts.size() == 1) continue;
    const bool is_one = topology.is_same_machine(*hosts.begin(), *hosts.rbegin());
    notes.push_back(
        is_one ? fmt::format("{} are one machine.", subject.names(hosts))
               : fmt::format("{} all have the hostname {}, and Open MPI and NCCL may take them for "
                             "one machine. Give each its own.",
                             subject.names(hosts), hostname));
  }
  if (!unresolved.empty()) {
    notes.push_back(fmt::format(
        "On {} the host's own name was not resolved in time, so gloo's address is not known.",
        subject.names(unresolved)));
  }
  const auto lacks_package = [&](size_t host) { return subject.host(host).facts.lacks_package; };
  if (!topology.answered().empty() && std::ranges::all_of(topology.answered(), lacks_package)) {
    notes.emplace_back(
        "The job's Python has Stoker on no host, so `stoker run` would not see its calls.");
  }
  if (!unversioned.empty()) {
    notes.push_back(fmt::format("On {} the versions were not read in time. Try a longer --timeout.",
                                subject.names(unversioned)));
  }
  if (std::ranges::none_of(subject.measurements.hosts, &HostMeasurement::is_here)) {
    notes.emplace_back(
        "The list does not have this host's name, and mpirun's host must accept connections too. "
        "To type mpirun here without running ranks here, check again with -H localhost:0 as well.");
  }
}

}  // namespace

const char* name_of(ProblemKind kind) {
  constexpr const char* kNames[] = {"unreachable",      "firewall",          "mtu",
                                    "duplicate_subnet", "loopback_hostname", "version_mismatch"};
  return kNames[static_cast<size_t>(kind)];
}

Case::Case(const Measurements& all) : measurements(all), topology(all) {
  diagnosis.settings = find_settings(all, topology);
}

std::string Case::names(const HostSet& hosts) const {
  std::vector<std::string> items;
  for (const size_t place : hosts) items.push_back(name(place));
  return listed(items);
}

std::string Case::variables(bool with_nccl) const {
  if (!diagnosis.settings) return "GLOO_SOCKET_IFNAME to an interface that joins the hosts";
  const std::vector<Settings::Group>& groups = diagnosis.settings->groups;
  std::vector<std::string> items;
  for (const Settings::Group& group : groups) {
    items.push_back(with_nccl ? group.gloo + ' ' + group.nccl : group.gloo);
    if (groups.size() > 1) items.back() += " on " + names({group.hosts.begin(), group.hosts.end()});
  }
  return joined(items, "; ");
}

void Case::add(ProblemKind kind, const HostSet& hosts, std::string message, std::string fix) {
  Problem problem{kind, {}, std::move(message), std::move(fix)};
  for (const size_t place : hosts) problem.hosts.push_back(name(place));
  diagnosis.problems.push_back(std::move(problem));
}

Diagnosis diagnose(const Measurements& measurements) {
  Case subject(measurements);
  find_host_problems(subject);
  find_network_problems(subject);
  add_notes(subject);
  std::ranges::stable_sort(subject.diagnosis.problems, {}, &Problem::kind);
  return std::move(subject.diagnosis);
}

}  // namespace stoker::check

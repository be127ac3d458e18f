// What the parts of the diagnosis share.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "stoker/check/diagnosis.h"
#include "stoker/check/topology.h"

namespace stoker::check {

// Places in the list of hosts.
using HostSet = std::set<size_t>;

struct Case {
  explicit Case(const Measurements& all);

  const HostMeasurement& host(size_t place) const { return measurements.hosts[place]; }
  const std::string& name(size_t place) const { return host(place).entry.name; }
  // "h1, h2 and h3".
  std::string names(const HostSet& hosts) const;
  // The settings of gloo, or of NCCL too, with the hosts that each is for where they differ.
  std::string variables(bool with_nccl) const;
  void add(ProblemKind kind, const HostSet& hosts, std::string message, std::string fix);

  const Measurements& measurements;
  const Topology topology;
  Diagnosis diagnosis;
};

// Hosts that could not be tested, and software that differs.
void find_host_problems(Case& subject);
// Pairs that failed, and addresses that mislead.
void find_network_problems(Case& subject);

}  // namespace stoker::check

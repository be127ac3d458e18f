#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "stoker/check/measurements.h"

namespace stoker::check {

// How the hosts are connected: pure functions of the measurements, which must outlive it. A host is
// named by its place in the list, and must be one that answered.
class Topology {
 public:
  explicit Topology(const Measurements& measurements);

  const std::vector<size_t>& answered() const { return answered_; }
  // Two names can mean one machine.
  bool is_same_machine(size_t a, size_t b) const { return machine_[a] == machine_[b]; }
  bool is_one_machine() const;

  // Whether another machine has the very same address.
  bool is_duplicate(const Interface& interface) const;
  bool has_interface_in(size_t host, const Interface& subnet) const;

  // The host's addresses that a job might use, and that are therefore probed.
  const std::vector<Interface>& candidates(size_t host) const { return candidates_[host]; }
  // The host's candidate that served best, or null if it has no candidate.
  const Interface* chosen(size_t host) const { return chosen_[host]; }
  // Where gloo would listen as things are. None if the host's name was not resolved in time.
  std::optional<IpAddress> gloo_address(size_t host) const;

  ProbeResult probe(size_t from, size_t to, const IpAddress& address) const;
  // The probe of the chosen address of `to`. Either host may be one that did not answer.
  ProbeResult probe(size_t from, size_t to) const;

 private:
  const HostFacts& facts(size_t host) const { return hosts_[host].facts; }
  bool is_named(size_t host, const IpAddress& address) const;
  size_t machines_in(const Interface& subnet) const;
  std::vector<Interface> find_candidates(size_t host) const;
  const Interface* choose(size_t host) const;

  const std::vector<HostMeasurement>& hosts_;
  std::vector<size_t> answered_;
  std::vector<size_t> machine_;  // the first host that is the same machine
  std::map<IpAddress, size_t> owners_;
  std::map<std::tuple<size_t, size_t, IpAddress>, ProbeResult> probes_;
  std::vector<std::vector<Interface>> candidates_;
  std::vector<const Interface*> chosen_;
};

}  // namespace stoker::check

#include "stoker/check/topology.h"

#include <algorithm>
#include <set>

namespace stoker::check {
namespace {

constexpr size_t kMostCandidates = 16;

bool leaves_the_host(const Interface& interface) {
  return !interface.is_loopback && !interface.address.is_loopback() &&
         !(interface.address.is_v6 && interface.address.is_link_local());
}

}  // namespace

Topology::Topology(const Measurements& measurements)
    : hosts_(measurements.hosts),
      machine_(hosts_.size()),
      candidates_(hosts_.size()),
      chosen_(hosts_.size()) {
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if (!hosts_[host].answered()) continue;
    answered_.push_back(host);
    machine_[host] = *std::ranges::find_if(answered_, [&](size_t other) {
      return facts(other).hostname == facts(host).hostname &&
             facts(other).interfaces == facts(host).interfaces;
    });
    for (const ProbeResult& result : facts(host).probes) {
      probes_[{host, result.host, result.address}] = result;
    }
    if (machine_[host] != host) continue;
    std::set<IpAddress> addresses;
    for (const Interface& own : facts(host).interfaces) addresses.insert(own.address);
    for (const IpAddress& address : addresses) ++owners_[address];
  }
  for (const size_t host : answered_) {
    candidates_[host] = find_candidates(host);
    chosen_[host] = choose(host);
  }
}

bool Topology::is_one_machine() const {
  return std::ranges::all_of(answered_,
                             [&](size_t host) { return machine_[host] == answered_[0]; });
}

bool Topology::is_duplicate(const Interface& interface) const {
  const auto owners = owners_.find(interface.address);
  return leaves_the_host(interface) && owners != owners_.end() && owners->second > 1;
}

bool Topology::has_interface_in(size_t host, const Interface& subnet) const {
  return std::ranges::any_of(facts(host).interfaces, [&](const Interface& own) {
    return subnet.subnet_holds(own.address);
  });
}

size_t Topology::machines_in(const Interface& subnet) const {
  return static_cast<size_t>(std::ranges::count_if(answered_, [&](size_t host) {
    return machine_[host] == host && has_interface_in(host, subnet);
  }));
}

// gloo takes the first interface in GLOO_SOCKET_IFNAME, else the first address of the host's name
// that it can bind, else loopback.
std::optional<IpAddress> Topology::gloo_address(size_t host) const {
  const HostFacts& own = facts(host);
  const std::string named = own.gloo_interfaces.substr(0, own.gloo_interfaces.find(','));
  const auto interface = std::ranges::find(own.interfaces, named, &Interface::name);
  if (interface != own.interfaces.end()) return interface->address;
  if (!own.name_addresses) return std::nullopt;
  for (const IpAddress& address : *own.name_addresses) {
    const bool is_own = std::ranges::count(own.interfaces, address, &Interface::address) > 0;
    if (address.is_loopback() || (is_own && !(address.is_v6 && address.is_link_local()))) {
      return address;
    }
  }
  return IpAddress::loopback();
}

bool Topology::is_named(size_t host, const IpAddress& address) const {
  return address == gloo_address(host) || address == facts(host).login_address ||
         address == IpAddress::parse(hosts_[host].entry.name);
}

std::vector<Interface> Topology::find_candidates(size_t host) const {
  const std::vector<Interface>& all = facts(host).interfaces;
  if (is_one_machine()) {
    const auto loopback = std::ranges::find(all, IpAddress::loopback(), &Interface::address);
    return loopback == all.end() ? std::vector<Interface>() : std::vector{*loopback};
  }
  std::vector<Interface> usable;
  std::ranges::copy_if(all, std::back_inserter(usable), [&](const Interface& own) {
    return leaves_the_host(own) && !is_duplicate(own);
  });
  std::ranges::stable_partition(usable,
                                [&](const Interface& own) { return is_named(host, own.address); });
  // An address is dialled only with some reason to think that it leads to this host.
  std::vector<Interface> likely;
  std::ranges::copy_if(usable, std::back_inserter(likely), [&](const Interface& own) {
    return is_named(host, own.address) || (!own.address.is_v6 && machines_in(own) > 1);
  });
  if (likely.empty()) likely = std::move(usable);
  if (likely.size() > kMostCandidates) likely.resize(kMostCandidates);
  return likely;
}

const Interface* Topology::choose(size_t host) const {
  const auto merit = [&](const Interface& candidate) {
    size_t passes = 0;
    size_t connections = 0;
    for (const size_t from : answered_) {
      const Outcome outcome = probe(from, host, candidate.address).outcome;
      passes += outcome == Outcome::kOk ? 1 : 0;
      connections += outcome >= Outcome::kSmallOnly ? 1 : 0;
    }
    return std::tuple(passes, connections, !candidate.address.is_v6, machines_in(candidate),
                      candidate.address == gloo_address(host));
  };
  const auto best = std::ranges::max_element(candidates_[host], {}, merit);
  return best == candidates_[host].end() ? nullptr : &*best;
}

ProbeResult Topology::probe(size_t from, size_t to, const IpAddress& address) const {
  const auto found = probes_.find({from, to, address});
  return found == probes_.end() ? ProbeResult{to, address} : found->second;
}

ProbeResult Topology::probe(size_t from, size_t to) const {
  if (!hosts_[from].answered() || !hosts_[to].answered()) return {to, {}};
  if (chosen_[to] == nullptr) return {to, {}, Outcome::kNoRoute};
  return probe(from, to, chosen_[to]->address);
}

}  // namespace stoker::check

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "stoker/check/case.h"
#include "stoker/check/probes.h"
#include "stoker/text/humanize.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

struct Pair {
  size_t from = 0;
  size_t to = 0;
};

std::vector<Pair> pairs_with(const Topology& topology, std::initializer_list<Outcome> outcomes) {
  std::vector<Pair> pairs;
  for (const size_t from : topology.answered()) {
    for (const size_t to : topology.answered()) {
      const Outcome outcome = topology.probe(from, to).outcome;
      if (from != to && std::ranges::count(outcomes, outcome) > 0) pairs.push_back({from, to});
    }
  }
  return pairs;
}

std::string describe(const Case& subject, const std::vector<Pair>& pairs) {
  std::vector<std::string> items;
  items.reserve(pairs.size());
  for (const auto& [from, to] : pairs) {
    items.push_back(fmt::format("{} to {}", subject.name(from), subject.name(to)));
  }
  return listed(items);
}

struct Blame {
  HostSet all() const {
    HostSet hosts = targets;
    hosts.insert(sources.begin(), sources.end());
    return hosts;
  }

  HostSet targets;
  HostSet sources;
};

// A target that nobody reaches is at fault, then a source that reaches nobody, then any target.
Blame blame(const Topology& topology, const std::vector<Pair>& failed) {
  const size_t peers = topology.answered().size() - 1;
  std::map<size_t, size_t> into;
  std::map<size_t, size_t> out_of;
  for (const auto& [from, to] : failed) {
    ++into[to];
    ++out_of[from];
  }
  Blame result;
  for (const auto& [from, to] : failed) {
    if (into[to] < peers && out_of[from] == peers) {
      result.sources.insert(from);
    } else {
      result.targets.insert(to);
    }
  }
  return result;
}

bool is_private(const IpAddress& address) {
  const auto& bytes = address.bytes;
  if (address.is_v6) return (bytes[0] & 0xfe) == 0xfc;
  return bytes[0] == 10 || (bytes[0] == 172 && bytes[1] >> 4 == 1) ||
         (bytes[0] == 192 && bytes[1] == 168);
}

// What a firewall must let in. A public subnet holds strangers too.
std::vector<std::string> peer_networks(const Topology& topology) {
  std::vector<std::string> networks;
  for (const size_t host : topology.answered()) {
    if (const Interface* own = topology.chosen(host)) {
      add_once(networks, is_private(own->address) ? own->subnet() : own->address.text());
    }
  }
  return networks;
}

void find_firewalls(Case& subject) {
  const auto failed = pairs_with(subject.topology, {Outcome::kDropped, Outcome::kRejected});
  if (failed.empty()) return;
  const Blame culprits = blame(subject.topology, failed);
  const std::vector<std::string> networks = peer_networks(subject.topology);
  const bool is_silent = pairs_with(subject.topology, {Outcome::kRejected}).empty();
  std::string fix;
  if (!culprits.targets.empty()) {
    fix = fmt::format(
        "On {0}, accept TCP on all ports from {1}: `sudo ufw allow from {2}`, or `sudo "
        "firewall-cmd --zone=trusted --add-source={2}`, or `sudo nft insert rule FAMILY TABLE "
        "CHAIN {3} saddr {2} accept` for each input chain in `sudo nft list chains`; in a cloud, "
        "in the security group too. ",
        subject.names(culprits.targets), listed(networks), networks[0],
        networks[0].find(':') == std::string::npos ? "ip" : "ip6");
  }
  if (!culprits.sources.empty()) {
    fix += fmt::format("On {}, allow outgoing TCP on all ports to {}. ",
                       subject.names(culprits.sources), listed(networks));
  }
  subject.add(
      ProblemKind::kFirewall, culprits.all(),
      fmt::format("New connections are {} from {}.",
                  is_silent ? "dropped without an answer" : "refused", describe(subject, failed)),
      fix + "Opening MASTER_PORT alone is not enough: ranks connect in pairs, on any port.");
}

void find_missing_routes(Case& subject) {
  const Topology& topology = subject.topology;
  const auto failed = pairs_with(topology, {Outcome::kNoRoute, Outcome::kWrongHost});
  if (!failed.empty()) {
    subject.add(
        ProblemKind::kUnreachable, blame(topology, failed).all(),
        fmt::format("The logins work, but no network leads from {}.", describe(subject, failed)),
        "Compare `ip address` and `ip route` on those hosts. Each needs an address of its "
        "own that all others can reach, with no NAT between them; in a container, use the "
        "host's network.");
  }
  const auto untested = pairs_with(topology, {Outcome::kUntested});
  if (!untested.empty()) {
    HostSet sources;
    for (const Pair& pair : untested) sources.insert(pair.from);
    subject.add(
        ProblemKind::kUnreachable, sources,
        fmt::format("No connection could be tried from {}.", describe(subject, untested)),
        "Raise the limit on open files there (see ulimit -Hn), or check fewer hosts at once.");
  }
}

void find_mtu_faults(Case& subject) {
  const Topology& topology = subject.topology;
  const auto failed = pairs_with(topology, {Outcome::kSmallOnly});
  if (failed.empty()) return;
  HostSet hosts;
  int working = 0;
  for (const auto& [from, to] : failed) {
    hosts.insert({from, to});
    const int mtu = topology.probe(from, to).working_mtu;
    if (mtu != 0 && (working == 0 || mtu < working)) working = mtu;
  }
  std::string message = fmt::format("{} bytes pass but {} KiB do not, from {}.", kSmallSize,
                                    kLargeSize >> 10, describe(subject, failed));
  std::map<std::string, HostSet> by_interface;
  int highest = 0;
  for (const size_t host : hosts) {
    if (const Interface* own = topology.chosen(host)) {
      by_interface[own->name].insert(host);
      highest = std::max(highest, own->mtu);
    }
  }
  if (working != 0) {
    message += fmt::format(" The MTU is set to {}, but only packets of {} bytes were seen to pass.",
                           highest, working);
  }
  // Some systems cannot be told to send shorter packets, so nothing was measured.
  const int advised = working != 0 ? working : highest > 1500 ? 1500 : 1280;
  std::vector<std::string> commands;
  commands.reserve(by_interface.size());
  for (const auto& [interface, its_hosts] : by_interface) {
    commands.push_back(fmt::format("`sudo ip link set dev {} mtu {}` on {}", pasteable(interface),
                                   advised, subject.names(its_hosts)));
  }
  subject.add(
      ProblemKind::kMtu, hosts, message,
      fmt::format("Run {}, and put that in the network's configuration; or raise the MTU of "
                  "the switches between them.",
                  listed(commands)));
}

// Whether OMPI_MCA_btl_tcp_if_include, where mpirun is to be typed, keeps Open MPI off it.
bool open_mpi_avoids(const Case& subject, const Interface& interface) {
  if (interface.address.is_v6) return true;
  if (!subject.diagnosis.settings) return false;
  const auto allowed =
      split_at_any(subject.host(subject.diagnosis.settings->mpirun_host).facts.mpi_interfaces, ",");
  return !allowed.empty() && std::ranges::none_of(allowed, [&](std::string_view item) {
    const size_t slash = item.find('/');
    const std::optional<IpAddress> base = IpAddress::parse(item.substr(0, slash));
    if (!base || slash == std::string_view::npos) return item == interface.name;
    const int bits = std::clamp(leading_integer(item.substr(slash + 1), 0), 0, 128);
    return Interface{"", *base, bits}.subnet_holds(interface.address);
  });
}

std::string keep_off_fix(const Case& subject) {
  if (!subject.diagnosis.settings) return "Give each host an address of its own.";
  return fmt::format("Keep the job on the network that works: pass `{}` to mpirun, and set {}.",
                     subject.diagnosis.settings->open_mpi, subject.variables(true));
}

void find_duplicates(Case& subject) {
  const Topology& topology = subject.topology;
  HostSet hosts;
  std::vector<std::string> culprits;
  for (const size_t host : topology.answered()) {
    for (const Interface& own : subject.host(host).facts.interfaces) {
      const bool is_used =
          !open_mpi_avoids(subject, own) || own.address == topology.gloo_address(host);
      if (!topology.is_duplicate(own) || !is_used) continue;
      hosts.insert(host);
      add_once(culprits, fmt::format("{} ({})", own.address.text(), own.name));
    }
  }
  if (hosts.empty()) return;
  subject.add(ProblemKind::kDuplicateSubnet, hosts,
              fmt::format("{} have the same address, {}. Open MPI uses every interface, so a rank "
                          "that dials its peer there reaches its own host.",
                          subject.names(hosts), listed(culprits)),
              keep_off_fix(subject));
}

// Addresses that fail although the chosen one works, and that a job would use unless told not to.
void find_bad_second_networks(Case& subject) {
  const Topology& topology = subject.topology;
  std::map<ProblemKind, std::pair<HostSet, std::vector<std::string>>> found;
  for (const size_t to : topology.answered()) {
    for (const Interface& other : topology.candidates(to)) {
      for (const size_t from : topology.answered()) {
        const Outcome outcome = topology.probe(from, to, other.address).outcome;
        if (outcome == Outcome::kOk || outcome == Outcome::kUntested) continue;
        if (topology.probe(from, to).outcome != Outcome::kOk) continue;
        const bool shares = topology.has_interface_in(from, other);
        const bool is_used = other.address == topology.gloo_address(to) ||
                             (shares && !open_mpi_avoids(subject, other));
        if (!is_used) continue;
        const ProblemKind kind = outcome == Outcome::kSmallOnly ? ProblemKind::kMtu
                                 : outcome >= Outcome::kDropped ? ProblemKind::kFirewall
                                 : shares                       ? ProblemKind::kDuplicateSubnet
                                                                : ProblemKind::kUnreachable;
        found[kind].first.insert(to);
        add_once(found[kind].second, fmt::format("{} ({})", other.subnet(), other.name));
      }
    }
  }
  for (const auto& [kind, where] : found) {
    const char* symptom = kind == ProblemKind::kMtu        ? "large messages do not reach"
                          : kind == ProblemKind::kFirewall ? "new connections do not get through to"
                                                           : "nothing leads to";
    subject.add(kind, where.first,
                fmt::format("On {}, {} {}. Another network works, but a job would use this one.",
                            listed(where.second), symptom, subject.names(where.first)),
                keep_off_fix(subject));
  }
}

void find_loopback_names(Case& subject) {
  HostSet hosts;
  std::vector<std::string> causes;
  for (const size_t host : subject.topology.answered()) {
    const std::optional<IpAddress> address = subject.topology.gloo_address(host);
    if (!address || !address->is_loopback() || subject.host(host).entry.slots == 0) continue;
    hosts.insert(host);
    const HostFacts& facts = subject.host(host).facts;
    const bool is_set = std::ranges::any_of(facts.interfaces, [&](const Interface& own) {
      return own.is_loopback && facts.gloo_interfaces.starts_with(own.name);
    });
    if (is_set) {
      add_once(causes, "GLOO_SOCKET_IFNAME is " + facts.gloo_interfaces);
    } else if (facts.name_addresses && std::ranges::count(*facts.name_addresses, *address) > 0) {
      add_once(causes, "the host's own name resolves to " + address->text());
    } else {
      add_once(causes, "the host's own name resolves to none of its addresses");
    }
  }
  if (hosts.empty()) return;
  std::string fix = fmt::format("Set {}", subject.variables(false));
  const size_t first = *hosts.begin();
  if (const Interface* own = subject.topology.chosen(first)) {
    fix += fmt::format(
        ", and MASTER_ADDR={} in place of a name. Or give each name its real address in "
        "/etc/hosts: on {}, `{} {}`",
        subject.diagnosis.settings->master_address, subject.name(first), own->address.text(),
        subject.host(first).facts.hostname);
  }
  subject.add(
      ProblemKind::kLoopbackHostname, hosts,
      fmt::format("On {} {}, so gloo listens on loopback, where no other host can reach it.",
                  subject.names(hosts), joined(causes, ", or ")),
      fix + '.');
}

}  // namespace

void find_network_problems(Case& subject) {
  find_missing_routes(subject);
  find_firewalls(subject);
  find_mtu_faults(subject);
  if (subject.topology.is_one_machine()) return;
  find_duplicates(subject);
  find_bad_second_networks(subject);
  find_loopback_names(subject);
}

}  // namespace stoker::check

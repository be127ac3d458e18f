#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "stoker/check/case.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"
#include "stoker/text/text.h"

namespace stoker::check {
namespace {

std::string login_fix(const Measurements& measurements, const HostMeasurement& host) {
  const auto says = [&](std::string_view words) {
    return host.failure.find(words) != std::string::npos;
  };
  const std::string login =
      (host.entry.ssh_port == 0 ? "" : fmt::format("-p {} ", host.entry.ssh_port)) +
      host.entry.login();
  std::vector<std::string> words = measurements.rsh;
  std::ranges::transform(words, words.begin(), pasteable);
  const std::string rsh = words.empty() ? "ssh" : joined(words, " ");
  if (says("has changed")) {
    const std::string known = host.entry.ssh_port == 0
                                  ? host.entry.name
                                  : fmt::format("[{}]:{}", host.entry.name, host.entry.ssh_port);
    return fmt::format(
        "If you know why its key has changed, such as a new install, forget the old one with "
        "`ssh-keygen -R {}`. Then run `{} {}` once, and check and accept the new key.",
        pasteable(known), rsh, login);
  }
  if (says("Host key verification failed")) {
    return fmt::format("Run `{} {}` once, and check and accept the host's key.", rsh, login);
  }
  if (says("Permission denied")) {
    return fmt::format(
        "mpirun needs a login without a password: run `ssh-copy-id {}`, and `ssh-add` if your key "
        "has a passphrase.",
        login);
  }
  if (says("Could not resolve")) {
    return "Check the name's spelling, or add it to /etc/hosts, or give the host's address.";
  }
  return fmt::format(
      "Check that the host is up and that its ssh server runs: `{} {} true` must succeed from "
      "here without a prompt.",
      rsh, login);
}

void find_silent_hosts(Case& subject) {
  const Measurements& all = subject.measurements;
  const std::string install = fmt::format(
      "Install Stoker {} there: on the PATH that a command gets over ssh, or at the same path as "
      "here.",
      all.own_version);
  HostSet lacking;
  for (size_t place = 0; place < all.hosts.size(); ++place) {
    const HostMeasurement& host = all.hosts[place];
    const std::string& name = host.entry.name;
    const auto version = host.facts.versions.find("stoker");
    if (host.contact == Contact::kNoLogin) {
      subject.add(ProblemKind::kUnreachable, {place},
                  fmt::format("Cannot log in to {}: {}", name, host.failure), login_fix(all, host));
    } else if (host.contact == Contact::kLost) {
      subject.add(ProblemKind::kUnreachable, {place},
                  fmt::format("Stoker on {} fell silent after the login: {}", name, host.failure),
                  "Look there for a login script that waits, a hung file system or a heavy load, "
                  "or allow more time with --timeout. A login that freezes on long output means "
                  "that the MTU is too high.");
    } else if (host.contact == Contact::kNoStoker) {
      lacking.insert(place);
    } else if (host.contact == Contact::kOtherStoker) {
      subject.add(
          ProblemKind::kVersionMismatch, {place},
          version == host.facts.versions.end()
              ? fmt::format("The login to {} works, but Stoker there cannot run the check: {}",
                            name, host.failure)
              : fmt::format("{} has Stoker {}, which cannot work with this one.", name,
                            version->second),
          install);
    }
  }
  if (!lacking.empty()) {
    subject.add(ProblemKind::kVersionMismatch, lacking,
                fmt::format("Stoker is not installed on {}. The login works, but the network there "
                            "was not tested.",
                            subject.names(lacking)),
                install);
  }
}

void compare_versions(Case& subject, const std::string& key, std::string_view title) {
  std::map<std::string, HostSet> by_version;
  for (const size_t host : subject.topology.answered()) {
    const auto& versions = subject.host(host).facts.versions;
    // A host without ranks needs only mpirun.
    if (subject.host(host).entry.slots == 0 && key != "mpi") continue;
    if (const auto found = versions.find(key); found != versions.end()) {
      by_version[found->second].insert(host);
    }
  }
  if (by_version.size() < 2) return;
  // The most common of those installed is taken to be right; of equals, the first host's.
  const auto right = std::ranges::max_element(by_version, {}, [](const auto& entry) {
    return std::tuple(!entry.first.empty(), entry.second.size(), ~*entry.second.begin());
  });
  HostSet odd;
  std::vector<std::string> parts;
  for (const auto& [version, hosts] : by_version) {
    parts.push_back(
        fmt::format("{} on {}", version.empty() ? "none" : version, subject.names(hosts)));
    if (version != right->first) odd.insert(hosts.begin(), hosts.end());
  }
  std::string fix =
      fmt::format("Install {}{} on {}.", key == "mpi" ? "" : fmt::format("{} ", title),
                  right->first, subject.names(odd));
  const std::string& python = subject.host(*odd.begin()).facts.python_path;
  if ((key == "python" || key == "torch") && !python.empty()) {
    fix +=
        fmt::format(" {} was asked on {}; if the job uses another Python, name it with --python.",
                    printable(python), subject.name(*odd.begin()));
  } else {
    fix += " If it is there, put it first on the PATH that a command gets over ssh.";
  }
  subject.add(ProblemKind::kVersionMismatch, odd,
              fmt::format("{} differs: {}.", title, joined(parts, "; ")), fix);
}

// A job whose Python lacks Stoker on every host is taken not to use it.
void find_missing_package(Case& subject) {
  HostSet lacking;
  bool is_anywhere = false;
  for (const size_t host : subject.topology.answered()) {
    const HostFacts& facts = subject.host(host).facts;
    if (facts.python_path.empty() || subject.host(host).entry.slots == 0) continue;
    if (facts.lacks_package) lacking.insert(host);
    is_anywhere = is_anywhere || !facts.lacks_package;
  }
  if (lacking.empty() || !is_anywhere) return;
  const std::string python = pasteable(subject.host(*lacking.begin()).facts.python_path);
  subject.add(
      ProblemKind::kVersionMismatch, lacking,
      fmt::format("The job's Python lacks Stoker on {}, so its ranks there would go unwatched.",
                  subject.names(lacking)),
      fmt::format(
          "Install Stoker {} for {} on {}. If the job uses another Python, name it with --python.",
          subject.measurements.own_version, python, subject.name(*lacking.begin())));
}

}  // namespace

void find_host_problems(Case& subject) {
  find_silent_hosts(subject);
  compare_versions(subject, "stoker", "Stoker");
  find_missing_package(subject);
  compare_versions(subject, "python", "Python");
  compare_versions(subject, "torch", "torch");
  compare_versions(subject, "mpi", "MPI");
}

}  // namespace stoker::check

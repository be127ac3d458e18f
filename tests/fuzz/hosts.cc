// What names and describes hosts: host files, launchers' words and variables, cgroups, and the
// answers of `stoker check`'s agents, through to its report.
#include <fmt/format.h>

#include <map>

#include "promises.h"
#include "stoker/check/protocol.h"
#include "stoker/check/report.h"
#include "stoker/os/cpu_rules.h"
#include "stoker/os/launcher.h"
#include "stoker/text/shell_quote.h"
#include "stoker/watch/hosts/meeting.h"
#include "stoker/watch/hosts/remote_ranks.h"
#include "stoker/watch/supervisor/job_start.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

using namespace std::string_literals;

void host_file(Input& in) {
  check::HostList list;
  const bool is_list = in.flag();
  const std::vector<uint8_t> text = exact(in.rest());
  accepts<UsageError>(
      [&] { is_list ? list.add_list(as_text(text)) : list.add_file(as_text(text), "hosts"); });
  std::string written;
  for (const check::HostEntry& host : list.entries()) {
    expect(!host.login().starts_with('-') &&
               host.login().find_first_of(" \t\n\"'`$\\;&|<>(){}*?!#~") == std::string::npos,
           "a host means nothing more to ssh or to a shell");
    written += fmt::format("{}{}[{}] slots={}", host.user, host.user.empty() ? "" : "@", host.name,
                           host.slots);
    written += host.ssh_port == 0 ? "\n" : fmt::format(" port={}\n", host.ssh_port);
  }
  check::HostList again;
  again.add_file(written, "again");
  expect(again.entries() == list.entries(), "hosts come back from a file");
}

Seeds host_file_seeds() {
  return {"\0\xef\xbb\xbf# a\r\nh1 slots=2 max-slots=4\r\n me@h2\tcpu = 3 port=22 // b\nh1"s,
          "\0/* h0\n */ h1:4\nfd00::1\xc2\xa0username=me\n^h3\nh3\nrank 0=h4 slot=0:1"s,
          "\1h1,me@h2:4,[fd00::1]:*,10.0.0.1:auto"};
}

// Each piece is "NAME=VALUE".
Lookup lookup_of(Input& in) {
  std::map<std::string, std::string> values;
  while (!in.empty()) {
    const std::string_view entry = in.piece();
    values.emplace(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
  return [values](const std::string& name) { return values.contains(name) ? values.at(name) : ""; };
}

void launch(Input& in) {
  std::vector<std::string> command;
  const std::string_view line = in.piece();
  if (!accepts<UsageError>([&] { command = split_command(line); })) return;
  if (command.empty()) return;
  const std::string_view coordinator = in.piece();
  const Lookup variable = lookup_of(in);

  watch::starts_ranks(command);
  const std::vector<size_t> places = watch::hosts::program_places(command);
  expect(watch::hosts::with_supervisors(command, "stoker", "h1", {}).size() ==
             command.size() + 4 * places.size(),
         "each program is within the command, and gets one supervisor");
  accepts<UsageError>([&] {
    const auto at_home = [] { return std::string("a secret from the home folder"); };
    const auto meeting =
        watch::hosts::plan_meeting(command, variable, coordinator, at_home).meeting;
    expect(!meeting || (!meeting->hosts.empty() && meeting->port != 0), "a meeting has a place");
  });
  if (const std::optional<Place> place = launcher_place(variable)) {
    expect(place->rank >= 0 && place->rank < place->world_size, "a rank is of its world");
  }
  const int share = cpu_share({8, 16, 32, cgroup_quota(variable)}, local_ranks(variable));
  expect(share >= 1 && share <= 8, "a rank gets some of its CPUs");
}

Seeds launch_seeds() {
  return {
      pieces({"torchrun --nnodes=1:2 --rdzv_endpoint '[::1]:80' --node-rank 0 \"t\\\".py\"", "",
              "STOKER_TOKEN=x"}),
      pieces({"accelerate launch --num_machines 2 --main_process_ip h1 t.py", "h2:99",
              "STOKER_TOKEN=x", "RANK=1", "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=2", "MASTER_ADDR=h1"}),
      pieces({"mpirun -np 2 --mca a b -x A python t.py : -H h1 ./b", "", "OMPI_COMM_WORLD_SIZE=4",
              "OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=2",
              "OMPI_MCA_orte_precondition_transports=x",
              "OMPI_MCA_orte_hnp_uri=1.0;tcp://10.0.0.1,10.1.0.1:5",
              "OMPI_MCA_orte_node_regex=a,n[2:1-4,7]@0(6)"}),
      pieces({"srun -N2 --label python3.11 t.py", "", "SLURM_STEP_NUM_NODES=2", "SLURM_NODEID=2",
              "SLURM_STEP_NODELIST=n[01-04,7]x,b", "SLURM_STEP_TASKS_PER_NODE=4(x2),3"}),
      pieces({"python", "", "PMI_SIZE=4", "PMI_RANK=0", "MPI_LOCALNRANKS=2",
              "/proc/self/cgroup=1:cpu,cpuacct:/a\n0::/a/b\n",
              "/proc/self/mountinfo=1 2 0:1 / /c rw x - cgroup2 none rw\n"
              "1 2 0:1 /a /d rw x - cgroup none rw,cpu\n",
              "/c/a/cpu.max=150 100", "/d/cpu.cfs_quota_us=3", "/d/cpu.cfs_period_us=1"})};
}

IpAddress chosen_address(Input& in, int host) {
  const int last = in.rarely() ? 1 : host + 1;
  const char* network = in.pick({"10.0.0.", "10.0.0.", "10.0.0.", "10.9.0.", "172.17.0.",
                                 "127.0.1.", "169.254.0.", "fd00::", "fe80::"});
  return IpAddress::parse(network + std::to_string(last)).value();
}

// Each host's line.
std::vector<std::string> chosen_answers(Input& in) {
  std::vector<check::AgentState> states(1 + in.below(in.rarely() ? 14 : 4));
  for (int host = 0; host < std::ssize(states); ++host) {
    check::HostFacts& facts = states[host].facts;
    facts.hostname = in.rarely() ? "same" : fmt::format("h{}", host);
    facts.interfaces = {{"lo", IpAddress::loopback(), 8, 65536, true}};
    for (int count = in.pick({1, 1, 2, 2, 3, 0}); count > 0; --count) {
      facts.interfaces.push_back({in.pick({"eth0", "eth0", "eth01", "docker0"}),
                                  chosen_address(in, host), in.rarely() ? in.below(129) : 24,
                                  in.pick({1500, 1500, 9000, 0})});
    }
    if (!in.rarely()) facts.name_addresses.emplace(in.below(2), chosen_address(in, host));
    if (in.rarely()) facts.login_address = chosen_address(in, host);
    if (in.rarely()) facts.gloo_interfaces = in.pick({"eth0", "lo,x"});
    if (in.rarely()) facts.mpi_interfaces = in.pick({"eth0", "10.0.0.0/24,x", "10.0.0.0/-1"});
    for (const char* name : {"stoker", "python", "torch", "mpi"}) {
      facts.versions[name] = in.rarely() ? in.pick({"", "3.1", "MPICH 4"}) : "Open MPI 4.1.4";
    }
  }
  for (check::AgentState& from : states) {
    for (size_t to = 0; to < states.size(); ++to) {
      for (const Interface& own : states[to].facts.interfaces) {
        if (own.is_loopback || &from == &states[to]) continue;
        const int steps_down = std::max(in.below(12) - 5, 0);
        from.facts.probes.push_back({to, own.address, static_cast<check::Outcome>(6 - steps_down),
                                     steps_down == 1 ? in.pick({0, 1400}) : 0});
      }
    }
  }
  std::vector<std::string> lines;
  for (const check::AgentState& state : states) lines.push_back(to_line(state));
  return lines;
}

void report_on(const std::vector<std::string>& lines, Input& in) {
  check::Measurements all{{}, "1", {}, in.flag() ? "hosts" : ""};
  if (in.flag()) all.rsh = {"ssh", "-p 2"};
  for (const std::string& line : lines) {
    check::HostMeasurement host{{fmt::format("h{}", all.hosts.size())}, all.hosts.empty()};
    if (const std::optional<check::AgentState> state = check::read_state(line)) {
      expect(to_line(check::read_state(to_line(*state)).value()) == to_line(*state),
             "an agent's answer comes back from its line");
      host.facts = state->facts;
      const bool is_ours = state->protocol == check::kProtocol;
      host.contact = is_ours ? check::Contact::kAnswered : check::Contact::kOtherStoker;
    }
    if (in.rarely()) {
      host.contact = static_cast<check::Contact>(in.below(4));
      host.failure = in.pick({"Permission denied", "Host key verification failed", "timed out",
                              "Could not resolve hostname", "Connection refused"});
    }
    all.hosts.push_back(std::move(host));
  }
  const check::Diagnosis diagnosis = diagnose(all);
  for (const check::Problem& problem : diagnosis.problems) {
    expect(!problem.message.empty() && !problem.fix.empty(), "a problem has a message and a fix");
  }
  expect_printable(report_for_people(all, diagnosis));
  expect_json(report_as_json(all, diagnosis));
}

void chosen_cluster(Input& in) {
  Input circumstances(in.take(8));
  report_on(chosen_answers(in), circumstances);
}

void check_lines(Input& in) {
  Input circumstances(in.take(8));
  std::vector<std::string> lines;
  do {
    lines.emplace_back(in.piece());
  } while (lines.size() < 4 && !in.empty());
  if (const std::optional<check::Order> order = check::read_order(lines[0])) {
    expect(to_line(check::read_order(to_line(*order)).value()) == to_line(*order),
           "an order comes back from its line");
  }
  report_on(lines, circumstances);
}

Seeds line_seeds() {
  const std::string calm(8, '\0');
  Seeds seeds = {calm + to_line(check::Order{.targets = {{1, IpAddress::loopback(), 9, "t"}}})};
  for (const std::string& bytes : noise()) {
    const std::string two_hosts = "\0\1"s + bytes;
    Input in(two_hosts);
    const std::vector<std::string> lines = chosen_answers(in);
    if (seeds.size() < 5) seeds.push_back(calm + pieces({lines.front(), lines.back()}));
  }
  return seeds;
}

}  // namespace

Target hosts_target() {
  return {"hosts",
          {{"file", host_file, host_file_seeds},
           {"launch", launch, launch_seeds},
           {"lines", check_lines, line_seeds},
           {"cluster", chosen_cluster, noise}}};
}

}  // namespace stoker::fuzz

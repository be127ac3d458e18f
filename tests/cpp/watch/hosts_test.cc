// `stoker check` as functions of its measurements, and the link between hosts on loopback.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "stoker/base/error.h"
#include "stoker/check/diagnosis.h"
#include "stoker/check/protocol.h"
#include "stoker/check/report.h"
#include "stoker/os/process.h"
#include "stoker/text/shell_quote.h"
#include "stoker/text/strings.h"
#include "stoker/watch/hosts/coordinator.h"
#include "stoker/watch/hosts/join_hosts.h"
#include "stoker/watch/hosts/member.h"
#include "stoker/watch/hosts/remote_ranks.h"

namespace stoker::check {
namespace {

using namespace std::chrono_literals;

IpAddress ip(const std::string& text) { return IpAddress::parse(text).value(); }

std::string hosts_in(std::string_view file) {
  HostList list;
  list.add_file(file, "f");
  std::vector<std::string> items;
  for (const HostEntry& host : list.entries()) {
    items.push_back(host.login() + '/' + std::to_string(host.slots));
  }
  return joined(items, " ");
}

TEST(HostList, ReadsOpenMpisForms) {
  EXPECT_EQ(hosts_in("\xef\xbb\xbf# a\r\nh1 slots=2 max-slots=4\r\n\r\n me@h2\tcpu = 3 // b\nh1"),
            "h1/3 me@h2/3");
  EXPECT_EQ(hosts_in("/* h0\n */ h1:4\nfd00::1 username=me\n^h3\nh3\nrank 0=h4 slot=0:1"),
            "h1/4 me@fd00::1/1 h4/1");
}

TEST(HostList, NamesTheLineThatItCannotRead) {
  for (const char* line : {"h1 h2", "h1 slots=x", "h1 slots=-1", "h1 slot5=1", "-oX", "h[1-3]"}) {
    try {
      ADD_FAILURE() << hosts_in(std::string("h0\n\n") + line);
    } catch (const UsageError& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with("f, line 3: ")) << error.what();
    }
  }
}

TEST(SplitCommand, ReadsBackslashesAsAShellDoes) {
  EXPECT_EQ(joined(split_command(R"(ssh -l "CORP\me" "a\"\\\$" 'b\c' d\ e)"), "|"),
            R"(ssh|-l|CORP\me|a"\$|b\c|d e)");
}

// Healthy hosts h1, h2... on 10.0.0.0/24, until a test changes them.
struct Cluster {
  explicit Cluster(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const std::string name = "h" + std::to_string(i + 1);
      all.hosts.push_back({{name}, i == 0, Contact::kAnswered});
      facts(i).hostname = name;
      facts(i).interfaces = {{"lo", IpAddress::loopback(), 8, 65536, true},
                             {"eth0", ip("10.0.0." + std::to_string(i + 1)), 24, 1500}};
      facts(i).name_addresses = {{facts(i).interfaces[1].address}};
      facts(i).versions = {{"python", "3.11.2"}, {"mpi", "Open MPI 4.1.4"}};
    }
  }

  HostFacts& facts(size_t host) { return all.hosts[host].facts; }

  // Such as "firewall h3; mtu h1 h2".
  std::string problems() {
    const Measurements before = all;
    const Topology topology(before);
    for (const size_t from : topology.answered()) {
      facts(from).probes.clear();
      for (const size_t to : topology.answered()) {
        for (const Interface& own : topology.candidates(to)) {
          if (from != to) facts(from).probes.push_back({to, own.address, outcome(from, to, own)});
        }
      }
    }
    diagnosis = diagnose(all);
    std::vector<std::string> items;
    items.reserve(diagnosis.problems.size());
    for (const Problem& problem : diagnosis.problems) {
      items.push_back(name_of(problem.kind) + (' ' + joined(problem.hosts, " ")));
    }
    return joined(items, "; ");
  }

  Measurements all;
  std::function<Outcome(size_t, size_t, const Interface&)> outcome = [](auto&&...) {
    return Outcome::kOk;
  };
  Diagnosis diagnosis;
};

TEST(CheckDiagnosis, BlamesTheEndThatAllFailuresShare) {
  Cluster cluster(4);
  EXPECT_EQ(cluster.problems(), "");
  const auto fail_if = [&](auto fails, Outcome outcome) {
    cluster.outcome = [=](size_t from, size_t to, auto&) {
      return fails(from, to) ? outcome : Outcome::kOk;
    };
    return cluster.problems();
  };
  EXPECT_EQ(fail_if([](auto, auto to) { return to == 2; }, Outcome::kDropped), "firewall h3");
  EXPECT_EQ(fail_if([](auto from, auto) { return from == 1; }, Outcome::kRejected), "firewall h2");
  EXPECT_NE(cluster.diagnosis.problems[0].fix.find("outgoing"), std::string::npos);
  EXPECT_EQ(fail_if([](auto a, auto b) { return a == 3 || b == 3; }, Outcome::kNoRoute),
            "unreachable h4");
  EXPECT_EQ(fail_if([](auto a, auto b) { return a + b == 1; }, Outcome::kSmallOnly), "mtu h1 h2");
}

TEST(CheckDiagnosis, SteersAJobOffASecondNetworkThatFails) {
  Cluster cluster(3);
  for (size_t i = 0; i < 2; ++i) {
    cluster.facts(i).interfaces.push_back({"usb0", ip("10.9.0." + std::to_string(i + 1)), 24});
  }
  EXPECT_EQ(cluster.problems(), "");
  cluster.outcome = [](size_t, size_t, const Interface& own) {
    return own.name == "usb0" ? Outcome::kNoRoute : Outcome::kOk;
  };
  EXPECT_EQ(cluster.problems(), "duplicate_subnet h1 h2");
  EXPECT_EQ(cluster.diagnosis.settings->groups[0].gloo, "GLOO_SOCKET_IFNAME=eth0");
}

TEST(CheckDiagnosis, CountsSettingsThatAreAlreadyMade) {
  Cluster cluster(2);
  for (size_t i = 0; i < 2; ++i) {
    cluster.facts(i).interfaces.push_back({"docker0", ip("172.17.0.1"), 16});
    cluster.facts(i).name_addresses = {{ip("127.0.1.1")}};
  }
  EXPECT_EQ(cluster.problems(), "duplicate_subnet h1 h2; loopback_hostname h1 h2");
  cluster.facts(0).mpi_interfaces = "10.0.0.0/24";
  cluster.facts(0).gloo_interfaces = "eth0";
  EXPECT_EQ(cluster.problems(), "loopback_hostname h2");
}

TEST(CheckDiagnosis, GivesEachHostItsOwnInterface) {
  Cluster cluster(3);
  cluster.facts(2).interfaces[1].name = "enp1";
  cluster.facts(2).interfaces.push_back({"enp10", ip("192.168.7.1"), 24});
  cluster.facts(1).versions["mpi"] = "";
  EXPECT_EQ(cluster.problems(), "version_mismatch h2");
  const std::string& line = cluster.diagnosis.settings->mpirun;
  EXPECT_NE(line.find("btl_tcp_if_include 10.0.0.0/24"), std::string::npos);
  EXPECT_NE(line.find(": -np 1 -H h3 -x GLOO_SOCKET_IFNAME=enp1 -x 'NCCL_SOCKET_IFNAME==enp1'"),
            std::string::npos)
      << line;
}

TEST(CheckReport, FitsDozensOfHostsOnALine) {
  Cluster cluster(40);
  cluster.outcome = [](size_t, size_t to, auto&) {
    return to == 11 ? Outcome::kDropped : Outcome::kOk;
  };
  EXPECT_EQ(cluster.problems(), "firewall h12");
  EXPECT_NE(report_for_people(cluster.all, cluster.diagnosis)
                .find("-......... .D........ .......... ..........\n"),
            std::string::npos);
}

TEST(CheckProtocol, SurvivesAnyChangedByte) {
  Cluster cluster(2);
  cluster.problems();
  cluster.facts(0).versions["stoker"] = "1";
  const std::string line = to_line(AgentState{.facts = cluster.facts(0)});
  EXPECT_EQ(to_line(read_state("a banner " + line).value()), line);
  size_t refused = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    for (const char c : {'9', '"', '['})
      refused += read_state(std::string(line).replace(i, 1, 1, c)) ? 0 : 1;
  }
  EXPECT_GT(refused, line.size());
}

TEST(CheckProbes, TellTheRightHostFromAnother) {
  Responder responder(IpAddress::loopback(), "ticket-of-h1");
  Prober prober({{0, IpAddress::loopback(), responder.port(), "ticket-of-h1"},
                 {1, IpAddress::loopback(), responder.port(), "ticket-of-h2"}},
                10min);
  while (!prober.advance()) responder.advance();
  EXPECT_EQ(prober.results()[0].outcome, Outcome::kOk);
  EXPECT_EQ(prober.results()[1].outcome, Outcome::kWrongHost);
}

}  // namespace
}  // namespace stoker::check

namespace stoker::watch::hosts {
namespace {

using namespace std::chrono_literals;
using Variables = std::map<std::string, std::string>;

Lookup lookup_in(Variables variables) {
  return [variables = std::move(variables)](const std::string& name) {
    return variables.contains(name) ? variables.at(name) : "";
  };
}

MeetingPlan plan_for(const char* command, Variables variables) {
  return plan_meeting(split_command(command), lookup_in(std::move(variables)), "",
                      [] { return "at home"; });
}

TEST(Meeting, IsNotHeldOnOneHost) {
  for (Variables variables :
       {Variables{},
        {{"OMPI_COMM_WORLD_SIZE", "3"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}, {"MASTER_ADDR", "h1"}},
        {{"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}, {"MASTER_ADDR", "h1"}},
        {{"WORLD_SIZE", "2"}, {"MASTER_ADDR", "127.0.0.1"}}}) {
    variables["STOKER_TOKEN"] = "t";
    const MeetingPlan plan = plan_for("torchrun --nnodes 1 a.py", variables);
    EXPECT_FALSE(plan.meeting);
    EXPECT_EQ(plan.why_alone, "");
  }
}

TEST(Meeting, FollowsTheLauncher) {
  const Variables token = {{"STOKER_TOKEN", "t"}};
  const auto meeting = [&](const char* command) {
    return plan_for(command, token).meeting.value();
  };
  const Meeting first = meeting("torchrun --nnodes=2 --node_rank 0 --master_addr h1 a.py");
  const Meeting second = meeting("torchrun --nnodes 2 --node-rank 1 --master-addr=h1 a.py");
  EXPECT_EQ(std::tie(first.hosts, first.port, first.key),
            std::tie(second.hosts, second.port, second.key));
  EXPECT_EQ(first.is_here, true);
  EXPECT_EQ(second.is_here, false);
  EXPECT_NE(meeting("torchrun --nnodes 2 --master-addr h1 --master-port 5 a.py").key, first.key);
  EXPECT_EQ(meeting("torchrun --nnodes 1:4 --rdzv-endpoint h7:29400 a.py").hosts[0], "h7");
  EXPECT_EQ(meeting("accelerate launch --num_machines 2 --main_process_ip h8 a.py").hosts[0], "h8");

  Variables slurm = {{"SLURM_STEP_NUM_NODES", "3"}, {"SLURM_STEP_NODELIST", "n[08-09],m"}};
  const Meeting by_home = plan_for("python", slurm).meeting.value();
  EXPECT_NE(by_home.how_to_share.find("export STOKER_TOKEN="), std::string::npos);
  slurm["STOKER_TOKEN"] = "t";
  EXPECT_NE(plan_for("python", slurm).meeting.value().key, by_home.key);
  EXPECT_EQ(plan_for("python", slurm).meeting.value().hosts[0], "n08");

  const MeetingPlan mpi =
      plan_for("python", {{"OMPI_COMM_WORLD_SIZE", "2"},
                          {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
                          {"OMPI_MCA_orte_precondition_transports", "secret"},
                          {"OMPI_MCA_orte_hnp_uri", "1.0;tcp://10.0.0.1,10.1.0.1:5"},
                          {"OMPI_MCA_orte_node_regex", "head,n[2:3-4]@0(3)"}});
  EXPECT_EQ(joined(mpi.meeting.value().hosts, " "), "10.0.0.1 10.1.0.1 n03");
}

TEST(RemoteRanks, AreSupervisedOnlyWhereTheProgramIsCertain) {
  const auto programs = [](const char* line) {
    const std::vector<std::string> command = split_command(line);
    std::vector<std::string> found;
    for (const size_t place : program_places(command)) found.push_back(command[place]);
    return joined(found, " ");
  };
  EXPECT_EQ(programs("mpirun -np 2 --mca a b -x A=python --tag-output ./a -n 1 : -H h env b"),
            "./a env");
  EXPECT_EQ(programs("mpirun --new-flag /v/bin/python3.11 ./a.py"), "/v/bin/python3.11");
  EXPECT_EQ(programs("srun -N 2 --gres=gpu:1 -l python a.py"), "python");
  EXPECT_EQ(programs("srun -n4 -luJ python -K --partition test --exclusive train -x"), "train");
  EXPECT_EQ(programs("srun --plugin-flag --plugin-option 7 --plugin-flag sh a.sh"), "sh");
  EXPECT_EQ(programs("srun -n 1 -- ./a : --mem 4G b"), "./a b");
  EXPECT_EQ(programs("srun --plugin-flag no-such-program argument"), "");
  EXPECT_EQ(programs("srun --multi-prog tasks.conf"), "");
  EXPECT_EQ(programs("mpirun --new-flag ./a ./b"), "");
  EXPECT_EQ(programs("mpirun --path /v/bin python a.py"), "");
  EXPECT_EQ(programs("mpirun -np 2 /v/stoker run -- python a.py"), "");

  const auto reaches = [](const char* line) {
    return reaches_other_hosts(split_command(line), lookup_in({}));
  };
  EXPECT_TRUE(reaches("mpirun -H localhost,elsewhere.invalid python a.py"));
  EXPECT_FALSE(reaches("mpirun -H localhost:4 python a.py --host elsewhere.invalid"));
  EXPECT_FALSE(reaches("mpirun -np 4 python a.py"));
  EXPECT_TRUE(reaches("srun -n 4 python a.py"));
}

TEST(RemoteRanks, GetTheUsersLimits) {
  const auto options_under = [](const Limits& limits) {
    RunOptions options{.command = split_command("srun -N 2 python a.py"), .limits = limits};
    join_hosts(options, "127.0.0.1");
    const std::string command = joined(options.command, " ");
    const size_t start = command.rfind("run ");
    return command.substr(start, command.find(R"( "$@")", start) - start);
  };
  EXPECT_EQ(options_under({}), "run --");
  EXPECT_EQ(options_under({.warn_only = true}), "run --warn-only --");
  EXPECT_EQ(options_under({.exit_warning = 1ms, .stall_timeout = 90s, .exit_timeout = 2500ms}),
            "run --stall-timeout 90 --exit-timeout 2.5 --exit-warning 0.001 --");
}

// Repeats `step` until it is true.
void step_until(const std::function<bool()>& step) {
  const Clock::time_point deadline = Clock::now() + 2min;
  while (!step()) {
    ASSERT_LT(Clock::now(), deadline);
    wait_for_events({}, 1ms);
  }
}

std::pair<Connection, Connection> connected_pair() {
  Listener listener(IpAddress::loopback(), 0);
  Connection caller(IpAddress::loopback(), listener.port());
  std::optional<Connection> answerer;
  step_until([&] { return (answerer = listener.accept()).has_value(); });
  return {std::move(caller), std::move(answerer.value())};
}

// What the answerer takes from a caller of two messages, whose bytes the network may change.
std::string delivered(const char* caller_secret, const std::function<void(std::string&)>& change) {
  // Named apart, since older clangs cannot capture a structured binding.
  auto callers_line = connected_pair();
  auto answerers_line = connected_pair();
  auto& near = callers_line.second;
  auto& far = answerers_line.first;
  using Side = SealedConnection::Side;
  SealedConnection caller(std::move(callers_line.first), meeting_key(caller_secret, ""),
                          Side::kCaller);
  SealedConnection answerer(std::move(answerers_line.second), meeting_key("right", ""),
                            Side::kAnswerer);
  step_until([&] {
    answerer.receive();
    far.exchange(40);
    near.send(std::exchange(far.incoming(), {}));
    near.exchange(0);
    caller.receive();
    return caller.can_send();
  });
  caller.send(1, "a");
  caller.send(1, "b");
  step_until([&] {
    near.exchange(180);
    return near.incoming().size() == 180;
  });
  change(near.incoming());
  far.send(near.incoming() + std::string(100, 'x'));
  far.exchange(0);
  std::string bodies;
  step_until([&] {
    if (const auto message = answerer.receive()) bodies += message->body;
    return answerer.has_ended();
  });
  EXPECT_EQ(answerer.can_send(), !bodies.empty());
  return bodies;
}

// The greeting has 40 bytes, and each message 70.
TEST(SealedConnection, DeliversOnlyWhatAKeyHolderSentOnceAndInOrder) {
  std::string recording;
  EXPECT_EQ(delivered("right", [&](std::string& bytes) { recording = bytes; }), "ab");
  EXPECT_EQ(delivered("wrong", [](std::string&) {}), "");
  EXPECT_EQ(delivered("right", [&](std::string& bytes) { bytes = recording; }), "");
  EXPECT_EQ(delivered("right", [](std::string& bytes) { bytes.erase(40, 70); }), "");
  EXPECT_EQ(delivered("right", [](std::string& bytes) { bytes += bytes.substr(110); }), "ab");
  for (const size_t place : {0, 20, 40, 43, 44, 50, 77, 100}) {
    EXPECT_EQ(delivered("right", [&](std::string& bytes) { bytes[place] ^= 1; }), "") << place;
  }
}

struct TwoHosts {
  TwoHosts() {
    Listener listener(IpAddress::loopback(), 0);
    // Launchers often give several ways to one host.
    meeting = {{"127.0.0.1", "127.0.0.1"}, listener.port(), meeting_key("t", ""), false, "h2"};
    coordinator.emplace(std::move(listener), meeting.key, false);
    member.emplace(meeting, [this](std::string_view text) { said += text; });
    until([&] { return !member->is_hub(); });
  }

  void until(const std::function<bool()>& holds) {
    step_until([&] {
      if (coordinator) coordinator->step();
      if (member) member->step();
      return holds();
    });
  }

  size_t gathered() {
    Snapshot all;
    coordinator->gather(all);
    return all.processes.size();
  }

  Meeting meeting;
  std::string said;
  std::optional<Coordinator> coordinator;
  std::optional<Member> member;
};

TEST(HostsLink, CarriesSnapshotsOneWayAndOrdersTheOther) {
  TwoHosts hosts;
  hosts.member->publish({.processes = {{}}}, false);
  hosts.until([&] { return hosts.gathered() == 1; });
  EXPECT_TRUE(hosts.coordinator->is_needed());
  hosts.coordinator->send({.kind = Order::Kind::kEnd});
  hosts.until([&] { return hosts.member->take_orders().size() == 1; });
  hosts.member->publish({.processes = {{}, {}}}, true);
  hosts.until([&] { return !hosts.member->is_needed(); });
  EXPECT_EQ(hosts.gathered(), 2);
  EXPECT_FALSE(hosts.coordinator->is_needed());
  EXPECT_EQ(hosts.said, "");
}

TEST(HostsLink, ALostHostIsNotTakenForEnded) {
  TwoHosts hosts;
  hosts.member->publish({.processes = {{}}}, false);
  hosts.until([&] { return hosts.gathered() == 1; });
  hosts.member.reset();
  hosts.until([&] { return !hosts.coordinator->is_needed(); });
  Snapshot all;
  hosts.coordinator->gather(all);
  EXPECT_EQ(all.processes.at(0).life, Life::kRunning);
  EXPECT_FALSE(all.has_failed);
}

TEST(HostsLink, NonsenseFromAHolderOfTheKeyCostsOnlyItsOwnLink) {
  TwoHosts hosts;
  std::mt19937 random(1);
  const std::string whole = number_field(0) + std::string(as_text(encode(Snapshot{}).view()));
  for (uint64_t id = 0; id < 100; ++id) {
    SealedConnection other(Connection(IpAddress::loopback(), hosts.meeting.port), hosts.meeting.key,
                           SealedConnection::Side::kCaller);
    hosts.until([&] { return !other.receive() && other.can_send(); });
    other.send(kHello, number_field(id).substr(0, id % 10));
    for (int count = 0; count < 5; ++count) {
      std::string body = whole.substr(0, random() % (2 * whole.size()));
      if (!body.empty()) body[random() % body.size()] = static_cast<char>(random());
      other.send(static_cast<uint8_t>(random() % (kFarewell + 2)), body);
    }
    other.send(kSnapshot, "short");
    hosts.until([&] { return !other.receive() && other.has_ended(); });
  }
  hosts.member->publish({.processes = {{}, {}}}, true);
  hosts.until([&] { return !hosts.member->is_needed(); });
  EXPECT_EQ(hosts.gathered(), 2);
  EXPECT_EQ(hosts.said, "");
}

}  // namespace
}  // namespace stoker::watch::hosts

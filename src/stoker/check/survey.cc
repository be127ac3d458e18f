#include "stoker/check/survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "stoker/base/sha256.h"
#include "stoker/base/version.h"
#include "stoker/check/remote_agent.h"
#include "stoker/check/topology.h"
#include "stoker/check/versions.h"

namespace stoker::check {
namespace {

using namespace std::chrono_literals;

// Shares of the time limit. A step that ends early leaves its time to the next.
constexpr double kLoginsEnd = 0.45;
constexpr double kLookups = 0.05;
constexpr double kListeningEnds = 0.60;
constexpr double kProbes = 0.28;  // at 15 seconds, three SYNs and a failed search for a neighbour
constexpr double kProbesEnd = 0.94;
constexpr double kAgentsEnd = 0.96;

class Survey {
 public:
  explicit Survey(const SurveyOptions& options)
      : options_(options),
        launch_{options.executable, options.rsh,
                std::max(1s, std::chrono::floor<std::chrono::seconds>(share(kLoginsEnd * 0.9))),
                options.limit},
        agents_(options.hosts.size()),
        tickets_(options.hosts.size()) {}

  Measurements run() {
    for (size_t i = 0; i < agents_.size(); ++i) {
      start(i, options_.hosts[i].ssh_port == 0 && names_this_host(options_.hosts[i].name));
    }
    const auto has_started = [](const AgentState&) { return true; };
    require("Logging in", kLoginsEnd, has_started);
    if (start_here_under_another_name()) require("Logging in", kListeningEnds, has_started);

    listen();
    require("Opening ports", kListeningEnds, [](const AgentState& s) { return s.port != 0; });
    probe();
    require("Testing pairs", kProbesEnd, [](const AgentState& s) { return s.has_probed; });
    wait("Reading versions", kProbesEnd, [](const RemoteAgent& agent) {
      return agent.state() == nullptr || agent.state()->has_versions;
    });

    Measurements result = measurements();
    for (const auto& agent : agents_) agent->hang_up();
    wait("Logging out", std::min(kAgentsEnd, elapsed_share() + 0.05),
         [](const RemoteAgent& agent) { return agent.state() == nullptr; });
    return result;
  }

 private:
  std::chrono::duration<double> share(double part) const { return options_.limit * part; }
  double elapsed_share() const { return (Clock::now() - start_) / share(1); }

  void start(size_t i, bool is_here) {
    agents_[i] = std::make_unique<RemoteAgent>(options_.hosts[i], is_here, launch_);
    const bool may_fall_back = options_.python.empty();
    agents_[i]->send({.step = Order::Step::kFindVersions,
                      .python = may_fall_back ? python_on_path() : options_.python,
                      .may_fall_back = may_fall_back});
  }

  // mpirun needs no login to its own host, whatever the list calls it.
  bool start_here_under_another_name() {
    const Measurements so_far = measurements();
    if (std::ranges::any_of(so_far.hosts, &HostMeasurement::is_here)) return false;
    std::vector<std::pair<size_t, NameLookup>> lookups;
    for (size_t i = 0; i < agents_.size(); ++i) {
      const HostMeasurement& host = so_far.hosts[i];
      if (host.contact == Contact::kNoLogin && host.entry.ssh_port == 0) {
        lookups.emplace_back(i, NameLookup(host.entry.name));
      }
    }
    const auto deadline = Clock::now() + std::chrono::ceil<Clock::duration>(share(kLookups));
    for (const auto& [i, lookup] : lookups) {
      const auto addresses = lookup.result(deadline - Clock::now());
      if (addresses && !addresses->empty() && names_this_host(addresses->front().text())) {
        start(i, true);
        return true;
      }
    }
    return false;
  }

  void listen() {
    const bool on_loopback = Topology(measurements()).is_one_machine();
    for (size_t i = 0; i < agents_.size(); ++i) {
      if (agents_[i]->state() == nullptr) continue;
      tickets_[i] = to_hex(secret_random_bytes()).substr(0, kSmallSize);
      agents_[i]->send({.step = Order::Step::kListen,
                        .seconds = share(kLookups).count(),
                        .ticket = tickets_[i],
                        .on_loopback = on_loopback});
    }
  }

  void probe() {
    const Measurements so_far = measurements();
    const Topology topology(so_far);
    for (const size_t from : topology.answered()) {
      Order order{.step = Order::Step::kProbe, .seconds = share(kProbes).count()};
      for (const size_t to : topology.answered()) {
        if (to == from) continue;
        for (const Interface& candidate : topology.candidates(to)) {
          order.targets.push_back(
              {to, candidate.address, agents_[to]->state()->port, tickets_[to]});
        }
      }
      agents_[from]->send(order);
    }
  }

  template <class IsDone>
  void wait(std::string_view step, double until, IsDone is_done) {
    while (true) {
      std::vector<pollfd> interests;
      size_t done = 0;
      for (const auto& agent : agents_) {
        agent->advance();
        agent->add_interests(interests);
        done += is_done(*agent) ? 1 : 0;
      }
      options_.on_progress(fmt::format("{}: {} of {} hosts", step, done, agents_.size()));
      if (done == agents_.size() || elapsed_share() >= until) return;
      wait_for_events(interests, 50ms);
    }
  }

  // Gives up on the agents that do not get that far in time.
  template <class Holds>
  void require(std::string_view step, double until, Holds holds) {
    const auto is_done = [&](const RemoteAgent& agent) {
      return agent.is_out() || (agent.state() != nullptr && holds(*agent.state()));
    };
    wait(step, until, is_done);
    for (const auto& agent : agents_) {
      if (!is_done(*agent)) agent->give_up();
    }
  }

  Measurements measurements() const {
    Measurements result{{}, std::string(version()), options_.rsh, ""};
    for (const auto& agent : agents_) result.hosts.push_back(agent->measurement());
    return result;
  }

  const SurveyOptions& options_;
  const Clock::time_point start_ = Clock::now();
  const AgentLaunch launch_;
  std::vector<std::unique_ptr<RemoteAgent>> agents_;
  std::vector<std::string> tickets_;
};

}  // namespace

Measurements survey(const SurveyOptions& options) {
  allow_many_descriptors();
  return Survey(options).run();
}

}  // namespace stoker::check

#include "stoker/check/agent.h"

#include <unistd.h>

#include <cstdio>

#include "stoker/base/environment.h"
#include "stoker/base/version.h"
#include "stoker/check/protocol.h"
#include "stoker/check/versions.h"
#include "stoker/os/process.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

using namespace std::chrono_literals;

HostFacts first_facts() {
  HostFacts facts;
  facts.hostname = host_name();
  facts.interfaces = list_interfaces();
  facts.gloo_interfaces = own_variable("GLOO_SOCKET_IFNAME");
  facts.mpi_interfaces = own_variable("OMPI_MCA_btl_tcp_if_include");
  facts.versions["stoker"] = version();
  const std::string login = own_variable("SSH_CONNECTION");
  if (const auto ends = split_at_any(login, " "); ends.size() == 4) {
    facts.login_address = IpAddress::parse(ends[2]);
  }
  return facts;
}

class Agent {
 public:
  Agent() {
    state_.facts = first_facts();
    report();
  }

  void follow(const Order& order) {
    const auto limit = std::chrono::duration_cast<std::chrono::nanoseconds>(
        std::chrono::duration<double>(order.seconds));
    switch (order.step) {
      case Order::Step::kFindVersions:
        versions_.emplace(order.python, order.may_fall_back);
        break;
      case Order::Step::kListen:
        responder_.emplace(order.on_loopback ? std::optional(IpAddress::loopback()) : std::nullopt,
                           order.ticket);
        state_.port = responder_->port();
        if (!order.on_loopback) state_.facts.name_addresses = NameLookup(host_name()).result(limit);
        report();
        break;
      case Order::Step::kProbe:
        prober_.emplace(order.targets, limit);
        break;
    }
  }

  void advance(std::vector<pollfd>& interests) {
    if (responder_) {
      responder_->advance();
      responder_->add_interests(interests);
    }
    if (versions_ && versions_->advance(state_.facts)) {
      versions_.reset();
      state_.has_versions = true;
      report();
    }
    if (prober_ && prober_->advance()) {
      state_.facts.probes = prober_->results();
      prober_.reset();
      state_.has_probed = true;
      report();
    }
    if (versions_) versions_->add_interests(interests);
    if (prober_) prober_->add_interests(interests);
  }

 private:
  void report() const {
    std::fputs(to_line(state_).c_str(), stdout);
    std::fflush(stdout);
  }

  AgentState state_;
  std::optional<VersionFinder> versions_;
  std::optional<Responder> responder_;
  std::optional<Prober> prober_;
};

}  // namespace

void run_agent(std::chrono::nanoseconds limit) {
  const Clock::time_point deadline = Clock::now() + limit;
  allow_many_descriptors();
  LineReader orders(STDIN_FILENO);
  Agent agent;
  while (Clock::now() < deadline) {
    for (const std::string& line : orders.read()) {
      if (const std::optional<Order> order = read_order(line)) agent.follow(*order);
    }
    if (orders.at_end()) return;
    std::vector<pollfd> interests = {orders.interest()};
    agent.advance(interests);
    wait_for_events(interests, 100ms);
  }
}

}  // namespace stoker::check

#include "stoker/check/probes.h"

#include <algorithm>
#include <cerrno>

namespace stoker::check {
namespace {

using namespace std::chrono_literals;

// Ethernet's, those of common tunnels, and the least that IPv6 allows.
constexpr int kShorterMtus[] = {1500, 1450, 1400, 1280};

Outcome outcome_of_failure(int error, std::chrono::nanoseconds elapsed) {
  switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
    case EACCES:
    case EPERM:
      return Outcome::kRejected;
    // A firewall says so at once. The search for a neighbour that is not there takes 3 seconds.
    case EHOSTUNREACH:
      return elapsed < 2s ? Outcome::kRejected : Outcome::kNoRoute;
    case ETIMEDOUT:
      return Outcome::kDropped;
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ENOMEM:
      return Outcome::kUntested;
    default:
      return Outcome::kNoRoute;
  }
}

}  // namespace

Responder::Responder(const std::optional<IpAddress>& address, std::string ticket)
    : listener_(address, 0), ticket_(std::move(ticket)) {}

void Responder::advance() {
  while (std::optional<Connection> connection = listener_.accept()) {
    callers_.push_back({std::move(*connection)});
  }
  callers_.remove_if([&](Caller& caller) {
    Connection& connection = caller.connection;
    std::string& message = connection.incoming();
    const size_t expected = caller.answered == 0 ? kSmallSize : kLargeSize;
    connection.exchange(expected);
    if (message.size() == expected) {
      if (caller.answered == 0 ? message != ticket_ : caller.answered > 1) return true;
      connection.send(std::exchange(message, {}));
      connection.exchange(0);
      ++caller.answered;
    }
    return connection.has_ended();
  });
}

void Responder::add_interests(std::vector<pollfd>& interests) const {
  interests.push_back(listener_.interest());
  for (const Caller& caller : callers_) interests.push_back(caller.connection.interest());
}

Prober::Prober(std::vector<Target> targets, std::chrono::nanoseconds limit)
    : targets_(std::move(targets)),
      limit_(limit),
      large_(kLargeSize, '\0'),
      tried_shorter_packets_(targets_.size()) {
  for (size_t i = 0; i < kLargeSize; ++i) large_[i] = static_cast<char>(i % 251);
  for (size_t i = 0; i < targets_.size(); ++i) {
    results_.push_back({targets_[i].host, targets_[i].address});
    start(i, 0);
  }
}

void Prober::start(size_t target, int mtu) {
  Attempt attempt{target, mtu, Connection(targets_[target].address, targets_[target].port, mtu)};
  // This host's own routes say so, and no firewall.
  if (attempt.connection.error() == EHOSTUNREACH) return record(attempt, Outcome::kNoRoute);
  attempt.connection.send(targets_[target].ticket);
  attempts_.push_back(std::move(attempt));
}

std::optional<Outcome> Prober::step(Attempt& attempt) const {
  Connection& connection = attempt.connection;
  std::string& answer = connection.incoming();
  connection.exchange(attempt.small_passed ? kLargeSize : kSmallSize);
  if (attempt.small_passed) {
    if (answer == large_) return Outcome::kOk;
    if (connection.has_ended() || answer.size() == kLargeSize) return Outcome::kSmallOnly;
  } else if (answer.size() == kSmallSize) {
    if (std::exchange(answer, {}) != targets_[attempt.target].ticket) return Outcome::kWrongHost;
    attempt.small_passed = true;
    connection.send(large_);
  } else if (connection.has_ended()) {
    if (connection.was_connected()) return Outcome::kWrongHost;
    return outcome_of_failure(connection.error(), Clock::now() - start_);
  }
  return std::nullopt;
}

void Prober::record(const Attempt& attempt, Outcome outcome) {
  ProbeResult& result = results_[attempt.target];
  if (attempt.mtu == 0) {
    result.outcome = outcome;
  } else if (outcome == Outcome::kOk) {
    result.working_mtu = std::max(result.working_mtu, attempt.mtu);
  }
}

bool Prober::advance() {
  const std::chrono::nanoseconds elapsed = Clock::now() - start_;
  std::vector<size_t> stuck;
  attempts_.remove_if([&](Attempt& attempt) {
    std::optional<Outcome> outcome = step(attempt);
    if (!outcome && elapsed >= limit_) {
      outcome = attempt.small_passed ? Outcome::kSmallOnly : Outcome::kDropped;
    }
    if (outcome) {
      record(attempt, *outcome);
    } else if (attempt.small_passed && elapsed >= limit_ / 3) {
      stuck.push_back(attempt.target);
    }
    return outcome.has_value();
  });
  for (const size_t target : stuck) {
    if (tried_shorter_packets_[target]) continue;
    tried_shorter_packets_[target] = true;
    for (const int mtu : kShorterMtus) start(target, mtu);
  }
  return attempts_.empty();
}

void Prober::add_interests(std::vector<pollfd>& interests) const {
  for (const Attempt& attempt : attempts_) interests.push_back(attempt.connection.interest());
}

}  // namespace stoker::check

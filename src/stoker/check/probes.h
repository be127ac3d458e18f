// The test of one address: a small message there and back, and then a large one.
#pragma once

#include <poll.h>

#include <list>
#include <string>
#include <vector>

#include "stoker/base/clock.h"
#include "stoker/check/measurements.h"
#include "stoker/net/socket.h"

namespace stoker::check {

// The small message is the target's ticket, so that no other host can answer in its place.
constexpr size_t kSmallSize = 12;
// Several jumbo frames.
constexpr size_t kLargeSize = size_t{64} << 10;

struct Target {
  size_t host = 0;
  IpAddress address;
  uint16_t port = 0;
  std::string ticket;
};

// Answers probes that bring its ticket, and drops all else.
class Responder {
 public:
  // Throws IoError.
  Responder(const std::optional<IpAddress>& address, std::string ticket);

  uint16_t port() const { return listener_.port(); }
  void advance();
  void add_interests(std::vector<pollfd>& interests) const;

 private:
  struct Caller {
    Connection connection;
    size_t answered = 0;
  };

  Listener listener_;
  std::string ticket_;
  std::list<Caller> callers_;
};

// Probes all targets at once. Call advance() at least every 100 ms.
class Prober {
 public:
  Prober(std::vector<Target> targets, std::chrono::nanoseconds limit);

  // True once results() is final.
  bool advance();
  void add_interests(std::vector<pollfd>& interests) const;
  const std::vector<ProbeResult>& results() const { return results_; }

 private:
  struct Attempt {
    size_t target = 0;
    int mtu = 0;  // 0 is the interface's
    Connection connection;
    bool small_passed = false;
  };

  void start(size_t target, int mtu);
  // The outcome, once it is known.
  std::optional<Outcome> step(Attempt& attempt) const;
  void record(const Attempt& attempt, Outcome outcome);

  const std::vector<Target> targets_;
  const Clock::time_point start_ = Clock::now();
  const std::chrono::nanoseconds limit_;
  std::string large_;
  std::vector<ProbeResult> results_;
  std::vector<bool> tried_shorter_packets_;
  std::list<Attempt> attempts_;
};

}  // namespace stoker::check

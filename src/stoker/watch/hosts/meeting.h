// Where a job's supervisors meet, as pure functions of the command and the launcher's variables.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/environment.h"
#include "stoker/base/sha256.h"
#include "stoker/net/network.h"

namespace stoker::watch::hosts {

struct Meeting {
  // The address to listen on, if the meeting is on loopback.
  std::optional<IpAddress> loopback() const;

  // Names or addresses, any of which may lead to the coordinator. There is at least one.
  std::vector<std::string> hosts{};
  uint16_t port = 0;
  Digest key{};
  // Whether this host coordinates. None if that depends on whether hosts[0] is its own.
  std::optional<bool> is_here{};
  // A name that tells this host's supervisor from the job's other supervisors. The next job on this
  // host has the same one.
  std::string place{};
  // What to do if the hosts turn out to have different secrets. Empty if they cannot.
  std::string how_to_share{};
};

struct MeetingPlan {
  std::optional<Meeting> meeting{};
  // Set if the job spans hosts and they cannot meet.
  std::string why_alone{};
};

// For a supervisor inside a launcher, or around one that is started on each host. `coordinator` is
// the user's HOST[:PORT], or empty. Throws UsageError if that is malformed. `secret_at_home` is
// called only if the job spans hosts and has no other secret.
MeetingPlan plan_meeting(std::span<const std::string> command, const Lookup& variable,
                         std::string_view coordinator,
                         const std::function<std::string()>& secret_at_home);

struct Endpoint {
  std::string host;
  uint16_t port = 0;  // 0 if it has none
};

// "h1", "h1:80", "::1" or "[::1]:80".
std::optional<Endpoint> read_endpoint(std::string_view text);

// Another job or release gets another key from the same secret.
Digest meeting_key(std::string_view secret, std::string_view job);

}  // namespace stoker::watch::hosts

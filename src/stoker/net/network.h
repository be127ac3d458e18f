// This host's name, addresses and resolver.
#pragma once

#include <sys/socket.h>

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/os/thread.h"

namespace stoker {

struct IpAddress {
  // Digits only: no name is looked up.
  static std::optional<IpAddress> parse(std::string_view text);
  // None unless it is IPv4 or IPv6.
  static std::optional<IpAddress> of(const sockaddr* address);
  static IpAddress loopback() { return {false, {127, 0, 0, 1}}; }

  std::string text() const;
  bool is_loopback() const;
  bool is_link_local() const;
  // With all but the first `bits` cleared.
  IpAddress prefix(int bits) const;

  auto operator<=>(const IpAddress&) const = default;

  bool is_v6 = false;
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four
};

// One address of one network interface.
struct Interface {
  bool subnet_holds(const IpAddress& other) const {
    return other.prefix(prefix_bits) == address.prefix(prefix_bits);
  }
  // Such as "10.0.0.0/24".
  std::string subnet() const;

  bool operator==(const Interface&) const = default;

  std::string name;
  IpAddress address;
  int prefix_bits = 0;
  int mtu = 0;  // 0 if unknown
  bool is_loopback = false;
};

// Of the interfaces that are up, in the system's order.
std::vector<Interface> list_interfaces();

std::string host_name();

// Whether `name` is "localhost", this host's name with or without its domain, or one of its
// addresses. No name is looked up.
bool names_this_host(std::string_view name);

// Resolves a name on a thread of its own, since a resolver can take minutes to give up.
class NameLookup {
 public:
  // An address stands for itself and starts no thread. Throws IoError.
  explicit NameLookup(const std::string& name);

  // None if it is not known within `limit`; empty if the name has no address.
  std::optional<std::vector<IpAddress>> result(std::chrono::nanoseconds limit = {}) const;

 private:
  ThreadGroup thread_;
  std::shared_ptr<std::vector<IpAddress>> addresses_;  // the thread's until it ends
};

}  // namespace stoker

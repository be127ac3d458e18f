#include "stoker/net/network.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "stoker/base/descriptor.h"
#include "stoker/text/strings.h"

namespace stoker {
namespace {

// By the caller's word for the family, which macOS leaves out of a netmask.
IpAddress read_address(const sockaddr* address, bool is_v6) {
  IpAddress result{.is_v6 = is_v6};
  const size_t offset = is_v6 ? offsetof(sockaddr_in6, sin6_addr) : offsetof(sockaddr_in, sin_addr);
  size_t size = is_v6 ? 16 : 4;
#ifdef __APPLE__
  size = std::min(size, std::max<size_t>(address->sa_len, offset) - offset);
#endif
  std::memcpy(result.bytes.data(), reinterpret_cast<const uint8_t*>(address) + offset, size);
  return result;
}

int mtu_of(const std::string& interface) {
  const Descriptor any(socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(any.number(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  IpAddress address{.is_v6 = text.find(':') != std::string_view::npos};
  const int family = address.is_v6 ? AF_INET6 : AF_INET;
  if (text.find('\0') != std::string_view::npos ||
      inet_pton(family, std::string(text).c_str(), address.bytes.data()) != 1) {
    return std::nullopt;
  }
  return address;
}

std::optional<IpAddress> IpAddress::of(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return std::nullopt;
  return read_address(address, address->sa_family == AF_INET6);
}

std::string IpAddress::text() const {
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(is_v6 ? AF_INET6 : AF_INET, bytes.data(), text, sizeof text);
  return text;
}

bool IpAddress::is_loopback() const {
  return is_v6 ? prefix(127) == IpAddress{.is_v6 = true} && bytes[15] == 1 : bytes[0] == 127;
}

bool IpAddress::is_link_local() const {
  return is_v6 ? bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80 : bytes[0] == 169 && bytes[1] == 254;
}

IpAddress IpAddress::prefix(int bits) const {
  IpAddress result = *this;
  for (uint8_t& byte : result.bytes) {
    const int kept = std::clamp(bits, 0, 8);
    byte &= static_cast<uint8_t>(0xff00 >> kept);
    bits -= kept;
  }
  return result;
}

std::string Interface::subnet() const {
  return fmt::format("{}/{}", address.prefix(prefix_bits).text(), prefix_bits);
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<IpAddress> address = IpAddress::of(entry->ifa_addr);
    if (!address || entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    int bits = 0;
    for (const uint8_t byte : read_address(entry->ifa_netmask, address->is_v6).bytes) {
      bits += std::popcount(byte);
    }
    interfaces.push_back({entry->ifa_name, *address, bits, mtu_of(entry->ifa_name),
                          (entry->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return interfaces;
}

std::string host_name() {
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  return name;
}

bool names_this_host(std::string_view name) {
  if (const std::optional<IpAddress> address = IpAddress::parse(name)) {
    return std::ranges::any_of(list_interfaces(),
                               [&](const Interface& own) { return own.address == *address; });
  }
  const auto same = [](std::string_view a, std::string_view b) {
    return !a.empty() && lower_case(a) == lower_case(b);
  };
  const std::string own = host_name();
  return same(name, "localhost") || same(name, own) || same(name, own.substr(0, own.find('.'))) ||
         same(name.substr(0, name.find('.')), own);
}

NameLookup::NameLookup(const std::string& name)
    : addresses_(std::make_shared<std::vector<IpAddress>>()) {
  if (const std::optional<IpAddress> address = IpAddress::parse(name)) {
    addresses_->push_back(*address);
    return;
  }
  thread_.start("stoker-lookup", [name, addresses = addresses_] {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      if (const auto address = IpAddress::of(entry->ai_addr)) addresses->push_back(*address);
    }
    freeaddrinfo(first);
  });
}

std::optional<std::vector<IpAddress>> NameLookup::result(std::chrono::nanoseconds limit) const {
  if (!thread_.wait(limit)) return std::nullopt;
  return *addresses_;
}

}  // namespace stoker

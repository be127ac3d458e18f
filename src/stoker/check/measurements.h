// All that `stoker check` observes. Text that came from a host has been through printable(), but
// for `python_path`, which goes into commands.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/check/host_list.h"
#include "stoker/net/network.h"

namespace stoker::check {

// How far a connection got, from worst to best.
enum class Outcome {
  kUntested,
  kNoRoute,
  kWrongHost,  // something else answers at that address
  kDropped,
  kRejected,
  kSmallOnly,
  kOk,
};

struct ProbeResult {
  size_t host = 0;  // the target's place in the list
  IpAddress address;
  Outcome outcome = Outcome::kUntested;
  int working_mtu = 0;  // after kSmallOnly, the longest packets found to pass, or 0
};

// What a host says of itself.
struct HostFacts {
  std::string hostname;
  std::vector<Interface> interfaces;
  std::optional<IpAddress> login_address;  // where ssh reached it
  // What `hostname` resolves to there. None if that was not asked, or not answered in time.
  std::optional<std::vector<IpAddress>> name_addresses;
  std::string gloo_interfaces;  // GLOO_SOCKET_IFNAME
  std::string mpi_interfaces;   // OMPI_MCA_btl_tcp_if_include
  // By "stoker", "python", "torch" and "mpi". Empty if not installed; absent if not known.
  std::map<std::string, std::string> versions;
  std::string python_path;
  bool lacks_package = false;  // whether that Python cannot import stoker
  std::vector<ProbeResult> probes;
};

enum class Contact {
  kNoLogin,
  kNoStoker,
  kOtherStoker,  // one that fails, or speaks another protocol
  kLost,         // the login worked, but Stoker there fell silent
  kAnswered,
};

struct HostMeasurement {
  bool answered() const { return contact == Contact::kAnswered; }

  HostEntry entry;
  bool is_here = false;
  Contact contact = Contact::kNoLogin;
  std::string failure{};  // the last words of ssh or of the host
  HostFacts facts{};
};

struct Measurements {
  std::vector<HostMeasurement> hosts;
  std::string own_version;
  std::vector<std::string> rsh;  // empty for plain ssh
  std::string host_file;         // if the hosts came from one
};

}  // namespace stoker::check

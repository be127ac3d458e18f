#include "stoker/os/tcp_traffic.h"

#ifdef __linux__

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "stoker/base/bytes.h"
#include "stoker/base/descriptor.h"

namespace stoker {
namespace {

void add_tcp_socket(ByteView message, std::map<uint64_t, uint64_t>& traffic) {
  if (message.size() < sizeof(inet_diag_msg)) return;
  const uint64_t inode = load<inet_diag_msg>(message.data()).idiag_inode;
  for (size_t at = sizeof(inet_diag_msg); at + sizeof(nlattr) <= message.size();) {
    const auto attribute = load<nlattr>(&message[at]);
    if (attribute.nla_len < sizeof(nlattr) || at + attribute.nla_len > message.size()) return;
    if (attribute.nla_type == INET_DIAG_INFO) {
      tcp_info info{};
      std::memcpy(&info, message.data() + at + sizeof(nlattr),
                  std::min(sizeof info, attribute.nla_len - sizeof(nlattr)));
      traffic[inode] = info.tcpi_bytes_acked + info.tcpi_bytes_received;
    }
    at += round_up<size_t>(attribute.nla_len, NLA_ALIGNTO);
  }
}

void add_tcp_sockets(uint8_t family, std::map<uint64_t, uint64_t>& traffic) {
  constexpr uint32_t kEstablished = 1 << 1;
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
            {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, kEstablished, {}}};
  if (!kernel || send(kernel.number(), &request, sizeof request, 0) < 0) return;
  Bytes reply(size_t{64} << 10);
  for (ssize_t size = 0;
       (size = recv(kernel.number(), reply.data(), reply.size(), MSG_DONTWAIT)) > 0;) {
    for (ByteView rest = reply.view().first(size); rest.size() >= sizeof(nlmsghdr);) {
      const auto header = load<nlmsghdr>(rest.data());
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_len < sizeof header ||
          header.nlmsg_len > rest.size()) {
        return;
      }
      add_tcp_socket(rest.first(header.nlmsg_len).subspan(sizeof header), traffic);
      rest = rest.subspan(std::min(rest.size(), round_up<size_t>(header.nlmsg_len, NLMSG_ALIGNTO)));
    }
  }
}

}  // namespace

std::map<uint64_t, uint64_t> tcp_traffic() {
  std::map<uint64_t, uint64_t> traffic;
  add_tcp_sockets(AF_INET, traffic);
  add_tcp_sockets(AF_INET6, traffic);
  return traffic;
}

}  // namespace stoker

#else

std::map<uint64_t, uint64_t> stoker::tcp_traffic() { return {}; }

#endif

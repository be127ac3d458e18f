#include "stoker/net/socket.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

// The two clash, and tcp_traffic.cc needs the kernel's.
#ifdef __linux__
#include <linux/tcp.h>
#else
#include <netinet/tcp.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "stoker/base/error.h"
#include "stoker/net/socket_calls.h"

namespace stoker {
namespace {

struct SocketAddress {
  SocketAddress() = default;
  SocketAddress(const IpAddress& address, uint16_t port) {
    if (address.is_v6) {
      v6.sin6_family = AF_INET6;
      v6.sin6_port = htons(port);
      std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
    } else {
      v4 = {};
      v4.sin_family = AF_INET;
      v4.sin_port = htons(port);
      std::memcpy(&v4.sin_addr, address.bytes.data(), sizeof v4.sin_addr);
      size = sizeof v4;
    }
  }

  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
    sockaddr any;
  };
  socklen_t size = sizeof v6;
};

Descriptor without_delay(Descriptor socket) {
  if (socket) set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor open_tcp(bool is_v6) { return without_delay(open_socket(is_v6 ? AF_INET6 : AF_INET)); }

// Returns an error number, or 0.
int listen_at(Descriptor& socket, const IpAddress& address, uint16_t port) {
  socket = open_tcp(address.is_v6);
  if (!socket) return errno;
  set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.is_v6) set_socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const SocketAddress place(address, port);
  if (bind(socket.number(), &place.any, place.size) != 0) return errno;
  return listen(socket.number(), SOMAXCONN) == 0 ? 0 : errno;
}

}  // namespace

Connection::Connection(const IpAddress& address, uint16_t port, int mtu)
    : socket_(open_tcp(address.is_v6)),
      segment_size_(mtu > 0 ? mtu - (address.is_v6 ? 60 : 40) : 0) {
  if (!socket_) {
    end(errno);
    return;
  }
  limit_segments();
  const SocketAddress peer(address, port);
  if (connect(socket_.number(), &peer.any, peer.size) != 0 && errno != EINPROGRESS) end(errno);
}

Connection::Connection(Descriptor accepted)
    : socket_(without_delay(std::move(accepted))), was_connected_(true) {
  make_nonblocking(socket_);
}

void Connection::limit_segments() {
  if (segment_size_ > 0) set_socket_option(socket_, IPPROTO_TCP, TCP_MAXSEG, segment_size_);
}

void Connection::end(int error) {
  has_ended_ = true;
  error_ = error;
  outgoing_.clear();
  socket_ = {};
}

void Connection::exchange(size_t most) {
  if (has_ended_) return;
  if (!was_connected_) {
    pollfd event = interest();
    if (poll(&event, 1, 0) <= 0) return;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket_.number(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return end(error);
    was_connected_ = true;
    limit_segments();  // macOS heeds it only from here on
  }
  // Receives first: a failure to send would lose the peer's last words.
  while (incoming_.size() < most) {
    char piece[16384];
    const ssize_t count =
        recv(socket_.number(), piece, std::min(sizeof piece, most - incoming_.size()), 0);
    if (count < 0 && must_wait(errno)) break;
    if (count <= 0) return end(count < 0 ? errno : 0);
    incoming_.append(piece, static_cast<size_t>(count));
  }
  if (outgoing_.empty()) return;
  const ssize_t count = send_bytes(socket_, as_bytes(outgoing_));
  if (count >= 0) {
    outgoing_.erase(0, static_cast<size_t>(count));
  } else if (!must_wait(errno)) {
    end(errno);
  }
}

pollfd Connection::interest() const {
  const bool writes = !was_connected_ || !outgoing_.empty();
  return {socket_.number(), static_cast<short>(writes ? POLLIN | POLLOUT : POLLIN), 0};
}

Listener::Listener(const std::optional<IpAddress>& address, uint16_t port) {
  int error = listen_at(socket_, address.value_or(IpAddress{.is_v6 = true}), port);
  if (error != 0 && error != EADDRINUSE && !address) error = listen_at(socket_, IpAddress{}, port);
  if (error != 0) throw IoError::cannot(error, fmt::format("listen on port {}", port));
}

uint16_t Listener::port() const {
  SocketAddress own;
  getsockname(socket_.number(), &own.any, &own.size);
  return ntohs(own.any.sa_family == AF_INET6 ? own.v6.sin6_port : own.v4.sin_port);
}

std::optional<Connection> Listener::accept() {
  Descriptor accepted = accept_socket(socket_);
  if (!accepted) return std::nullopt;
  return Connection(std::move(accepted));
}

}  // namespace stoker

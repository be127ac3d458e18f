#include "stoker/base/local_socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <system_error>

#include "stoker/base/bytes.h"
#include "stoker/base/child.h"
#include "stoker/base/error.h"

namespace stoker {
namespace {

#ifdef __linux__
constexpr const char* kPlace = "@";
constexpr int kNoPipeSignal = MSG_NOSIGNAL;
#else
constexpr const char* kPlace = "/tmp/";  // TMPDIR is often too long for a socket's path
constexpr int kNoPipeSignal = 0;
#endif

struct LocalAddress {
  explicit LocalAddress(const std::string& name)
      : text(fmt::format("{}stoker-{}-{}", kPlace, geteuid(), name)) {
    ensure(text.size() < sizeof raw.sun_path, "a socket's name is too long");
    raw.sun_family = AF_UNIX;
    text.copy(raw.sun_path, text.size());
    if (text[0] == '@') raw.sun_path[0] = '\0';
  }

  const sockaddr* pointer() const { return reinterpret_cast<const sockaddr*>(&raw); }
  socklen_t size() const {
    return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + text.size());
  }

  std::string text;
  sockaddr_un raw{};
};

[[noreturn]] void fail_to_open_local() {
  const int error = errno;
  throw IoError(error, "Cannot open a local socket: " + std::generic_category().message(error));
}

Descriptor as_local_socket(int number) {
  Descriptor socket(number);
  if (!socket) return socket;
  fcntl(number, F_SETFD, FD_CLOEXEC);
  make_nonblocking(socket);
#ifdef SO_NOSIGPIPE
  const int on = 1;
  setsockopt(number, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
  return socket;
}

Descriptor new_local_socket() {
  Descriptor made = as_local_socket(socket(AF_UNIX, SOCK_STREAM, 0));
  if (!made) fail_to_open_local();
  return made;
}

std::optional<LocalPeer> if_of_this_user(Descriptor socket) {
#ifdef __linux__
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
#else
  struct {
    pid_t pid;
    uid_t uid;
    gid_t gid;
  } peer{};
  socklen_t size = sizeof peer.pid;
  if (getpeereid(socket.number(), &peer.uid, &peer.gid) != 0) return std::nullopt;
  getsockopt(socket.number(), SOL_LOCAL, LOCAL_PEERPID, &peer.pid, &size);
#endif
  if (peer.uid != geteuid()) return std::nullopt;
  return LocalPeer{std::move(socket), peer.pid};
}

}  // namespace

LocalListener::LocalListener(Descriptor socket, std::string address)
    : socket_(std::move(socket)), address_(std::move(address)) {}

LocalListener::~LocalListener() {
  if (address_[0] != '@') unlink(address_.c_str());
}

std::unique_ptr<LocalListener> LocalListener::open(const std::string& name) {
  const LocalAddress address(name);
  Descriptor socket = new_local_socket();
  // A killed listener leaves its file behind.
  if (address.text[0] != '@' &&
      connect(new_local_socket().number(), address.pointer(), address.size()) != 0 &&
      errno == ECONNREFUSED) {
    unlink(address.text.c_str());
  }
  if (bind(socket.number(), address.pointer(), address.size()) != 0) {
    if (errno == EADDRINUSE) return nullptr;
    fail_to_open_local();
  }
  if (listen(socket.number(), SOMAXCONN) != 0) fail_to_open_local();
  return std::unique_ptr<LocalListener>(new LocalListener(std::move(socket), address.text));
}

std::optional<LocalPeer> LocalListener::accept() {
  while (Descriptor socket = as_local_socket(::accept(socket_.number(), nullptr, nullptr))) {
    if (std::optional<LocalPeer> peer = if_of_this_user(std::move(socket))) return peer;
  }
  return std::nullopt;
}

std::optional<LocalPeer> connect_local(const std::string& name) {
  const LocalAddress address(name);
  Descriptor socket = new_local_socket();
  if (connect(socket.number(), address.pointer(), address.size()) != 0) return std::nullopt;
  return if_of_this_user(std::move(socket));
}

Received receive_some(const Descriptor& socket, std::string& text) {
  std::array<char, 16384> bytes;
  alignas(cmsghdr) std::array<uint8_t, 32> control{};
  iovec piece{bytes.data(), bytes.size()};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = CMSG_LEN(sizeof(int));
  const ssize_t count = recvmsg(socket.number(), &message, 0);
  if (count <= 0) return {0, count == 0 || (errno != EAGAIN && errno != EINTR)};

  text.append(bytes.data(), static_cast<size_t>(count));
  Received received{static_cast<size_t>(count)};
  if (cmsghdr* entry = CMSG_FIRSTHDR(&message);
      entry != nullptr && entry->cmsg_type == SCM_RIGHTS) {
    received.attachment = Descriptor(load<int>(CMSG_DATA(entry)));
    fcntl(received.attachment.number(), F_SETFD, FD_CLOEXEC);
  }
  return received;
}

void send_byte(const Descriptor& socket, char byte) {
  send(socket.number(), &byte, 1, kNoPipeSignal);
}

}  // namespace stoker

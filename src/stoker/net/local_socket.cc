#include "stoker/net/local_socket.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

#include "stoker/base/error.h"
#include "stoker/net/socket_calls.h"

namespace stoker {
namespace {

#ifdef __linux__
constexpr const char* kPlace = "@";
#else
constexpr const char* kPlace = "/tmp/";  // TMPDIR is often too long for a socket's path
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

[[noreturn]] void fail_to_open_local() { throw IoError::cannot(errno, "open a local socket"); }

Descriptor new_local_socket() {
  Descriptor made = open_socket(AF_UNIX);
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
  // This fails once the peer has gone. To kill(), an id of 0 would mean our own group.
  if (getsockopt(socket.number(), SOL_LOCAL, LOCAL_PEERPID, &peer.pid, &size) != 0) {
    return std::nullopt;
  }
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
  while (Descriptor socket = accept_socket(socket_)) {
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

}  // namespace stoker

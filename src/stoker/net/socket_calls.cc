#include "stoker/net/socket_calls.h"

#include <sys/socket.h>

#include <cerrno>

namespace stoker {
namespace {

// macOS can mark a descriptor only afterwards, which Child makes up for by closing all others.
#ifdef __linux__
constexpr int kStream = SOCK_STREAM | SOCK_CLOEXEC;
constexpr int kReceiveFlags = MSG_CMSG_CLOEXEC;
#else
constexpr int kStream = SOCK_STREAM;
constexpr int kReceiveFlags = 0;
#endif

Descriptor as_private(int number) {
  Descriptor descriptor(number);
  if (descriptor) keep_from_children(descriptor);
  return descriptor;
}

Descriptor as_private_and_nonblocking(int number) {
  Descriptor socket = as_private(number);
  if (socket) make_nonblocking(socket);
  return socket;
}

// A message of one piece, with room for one descriptor.
struct Envelope {
  explicit Envelope(ByteView bytes) : piece{const_cast<uint8_t*>(bytes.data()), bytes.size()} {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
  }
  Envelope(const Envelope&) = delete;

  void make_room() {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  void attach(const Descriptor& descriptor) {
    make_room();
    cmsghdr* entry = CMSG_FIRSTHDR(&message);
    entry->cmsg_level = SOL_SOCKET;
    entry->cmsg_type = SCM_RIGHTS;
    entry->cmsg_len = CMSG_LEN(sizeof(int));
    store(CMSG_DATA(entry), descriptor.number());
  }

  Descriptor detach() {
    cmsghdr* entry = CMSG_FIRSTHDR(&message);
    if (entry == nullptr || entry->cmsg_type != SCM_RIGHTS) return {};
    return as_private(load<int>(CMSG_DATA(entry)));
  }

  iovec piece;
  msghdr message{};
  alignas(cmsghdr) std::array<uint8_t, 32> control{};
};

}  // namespace

Descriptor open_socket(int family) {
  return as_private_and_nonblocking(socket(family, kStream, 0));
}

Descriptor accept_socket(const Descriptor& listener) {
  return as_private_and_nonblocking(accept(listener.number(), nullptr, nullptr));
}

std::array<Descriptor, 2> socket_pair() {
  int ends[2];
  if (socketpair(AF_UNIX, kStream, 0, ends) != 0) return {};
  return {as_private(ends[0]), as_private(ends[1])};
}

void set_socket_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.number(), level, name, &value, sizeof value);
}

bool must_wait(int error) { return error == EAGAIN || error == EINTR || error == ENOBUFS; }

ssize_t send_bytes(const Descriptor& socket, ByteView bytes, const Descriptor& attachment) {
  Envelope envelope(bytes);
  if (attachment) envelope.attach(attachment);
  const ssize_t count = sendmsg(socket.number(), &envelope.message, MSG_NOSIGNAL);
  // macOS gives this error while it has no room for the attachment.
  if (count < 0 && errno == EMSGSIZE) errno = EAGAIN;
  return count;
}

Arrival receive_bytes(const Descriptor& socket, std::span<uint8_t> out) {
  Envelope envelope(out);
  envelope.make_room();
  const ssize_t count = recvmsg(socket.number(), &envelope.message, kReceiveFlags);
  if (count > 0) return {count, envelope.detach(), (envelope.message.msg_flags & MSG_CTRUNC) != 0};
  // Where Linux gives the bytes without the attachment, macOS fails, and keeps them for later.
  const bool is_lost = count < 0 && (errno == EMSGSIZE || errno == EMFILE);
  if (is_lost) errno = EAGAIN;
  return {.size = count, .lost_attachment = is_lost};
}

}  // namespace stoker

#include "stoker/base/channel.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "stoker/base/error.h"
#include "stoker/base/shared_pages.h"

namespace stoker {
namespace {

#ifdef __linux__
constexpr int kSendFlags = MSG_NOSIGNAL;
#else
constexpr int kSendFlags = 0;
#endif

// A message of one piece, with room for one descriptor.
struct Envelope {
  explicit Envelope(std::span<uint8_t> bytes) : piece{bytes.data(), bytes.size()} {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
  }
  Envelope(const Envelope&) = delete;

  void make_room() {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(sizeof(int));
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
    return Descriptor(load<int>(CMSG_DATA(entry)));
  }

  iovec piece;
  msghdr message{};
  alignas(cmsghdr) std::array<uint8_t, 32> control{};
};

[[noreturn]] void fail(int error) {
  throw IoError(error, "Cannot talk to another process: " + std::generic_category().message(error) +
                           ". Use fewer workers, or raise the limit (see ulimit -a).");
}

bool is_full_or_empty(int error) { return error == EAGAIN || error == EINTR || error == ENOBUFS; }
bool peer_has_gone(int error) { return error == EPIPE || error == ECONNRESET || error == ENOTCONN; }

}  // namespace

Channel::Channel(Descriptor socket) : socket_(std::move(socket)) {
  const int number = socket_.number();
  fcntl(number, F_SETFL, fcntl(number, F_GETFL) | O_NONBLOCK);
  fcntl(number, F_SETFD, FD_CLOEXEC);
  const int room = 4 * kLongestInline;
  setsockopt(number, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
#ifdef SO_NOSIGPIPE
  const int on = 1;
  setsockopt(number, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
}

void Channel::send(uint32_t kind, uint64_t tag, ByteView body, Descriptor attachment) {
  const bool is_long = body.size() > kLongestInline;
  if (is_long) {
    ensure(!attachment, "a long frame has an attachment");
    attachment = make_shared_memory(body.size());
    const SharedPages pages(attachment, SharedPages::Faults::kUpFront);
    std::memcpy(pages.bytes().data(), body.data(), body.size());
    body = {};
  }
  Bytes bytes(sizeof(Header) + body.size());
  store(bytes.data(), Header{tag, body.size(), kind, is_long ? 1U : 0U});
  if (!body.empty()) std::memcpy(bytes.data() + sizeof(Header), body.data(), body.size());
  queue_.push_back({std::move(bytes), std::move(attachment)});
  flush();
}

bool Channel::flush() {
  while (!queue_.empty()) {
    Outgoing& oldest = queue_.front();
    Envelope envelope(oldest.bytes.span().subspan(oldest.sent));
    if (oldest.attachment) envelope.attach(oldest.attachment);
    const ssize_t count = sendmsg(socket_.number(), &envelope.message, kSendFlags);
    if (count < 0) {
      // macOS answers EMSGSIZE while it has no room for the attachment.
      if (is_full_or_empty(errno) || errno == EMSGSIZE) return false;
      if (!peer_has_gone(errno)) fail(errno);
      queue_.clear();
      break;
    }
    oldest.attachment = {};
    oldest.sent += static_cast<size_t>(count);
    if (oldest.sent == oldest.bytes.size()) queue_.pop_front();
  }
  return true;
}

void Channel::hang_up() {
  queue_.clear();
  shutdown(socket_.number(), SHUT_RDWR);
}

bool Channel::fill(std::span<uint8_t> part) {
  while (received_ < part.size()) {
    Envelope envelope(part.subspan(received_));
    envelope.make_room();
    const ssize_t count = recvmsg(socket_.number(), &envelope.message, 0);
    if (count < 0 && is_full_or_empty(errno)) return false;
    if (count < 0 && !peer_has_gone(errno)) fail(errno);
    if (count <= 0) {
      at_end_ = true;
      return false;
    }
    received_ += static_cast<size_t>(count);
    if ((envelope.message.msg_flags & MSG_CTRUNC) != 0) fail(EMFILE);
    if (Descriptor attachment = envelope.detach()) {
      fcntl(attachment.number(), F_SETFD, FD_CLOEXEC);
      incoming_.attachment = std::move(attachment);
    }
  }
  received_ = 0;
  return true;
}

std::optional<Frame> Channel::receive() {
  if (!has_header_) {
    if (!fill({reinterpret_cast<uint8_t*>(&header_), sizeof header_})) return std::nullopt;
    if (header_.inline_size > kLongestInline) fail(EPROTO);
    has_header_ = true;
    incoming_.body.reset(header_.inline_size);
  }
  if (!fill(incoming_.body.span())) return std::nullopt;
  has_header_ = false;
  Frame frame = std::exchange(incoming_, {});
  frame.kind = header_.kind;
  frame.tag = header_.tag;
  if (header_.body_is_attached != 0) {
    const SharedPages pages(std::exchange(frame.attachment, {}), SharedPages::Faults::kUpFront);
    frame.body.append(pages.bytes());
  }
  return frame;
}

pollfd Channel::interest() const {
  return {socket_.number(), static_cast<short>(queue_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

}  // namespace stoker

#include "stoker/net/channel.h"

#include <sys/socket.h>

#include <cerrno>

#include "stoker/base/error.h"
#include "stoker/net/socket_calls.h"
#include "stoker/os/shared_pages.h"

namespace stoker {
namespace {

[[noreturn]] void cannot_talk(int error) {
  throw IoError::cannot(error, "talk to another process",
                        "Use fewer workers, or raise the limit (see ulimit -a).");
}

bool peer_has_gone(int error) { return error == EPIPE || error == ECONNRESET || error == ENOTCONN; }

}  // namespace

Channel::Channel(Descriptor socket) : socket_(std::move(socket)) {
  make_nonblocking(socket_);
  keep_from_children(socket_);
  set_socket_option(socket_, SOL_SOCKET, SO_SNDBUF, 4 * kLongestInline);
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
    const ssize_t count =
        send_bytes(socket_, oldest.bytes.view().subspan(oldest.sent), oldest.attachment);
    if (count < 0) {
      if (must_wait(errno)) return false;
      if (!peer_has_gone(errno)) cannot_talk(errno);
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
    Arrival arrival = receive_bytes(socket_, part.subspan(received_));
    if (arrival.lost_attachment) cannot_talk(EMFILE);
    if (arrival.size < 0 && must_wait(errno)) return false;
    if (arrival.size < 0 && !peer_has_gone(errno)) cannot_talk(errno);
    if (arrival.size <= 0) {
      at_end_ = true;
      return false;
    }
    received_ += static_cast<size_t>(arrival.size);
    if (arrival.attachment) incoming_.attachment = std::move(arrival.attachment);
  }
  received_ = 0;
  return true;
}

std::optional<Frame> Channel::receive() {
  if (!has_header_) {
    if (!fill({reinterpret_cast<uint8_t*>(&header_), sizeof header_})) return std::nullopt;
    if (header_.inline_size > kLongestInline) cannot_talk(EPROTO);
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

#pragma once

#include <poll.h>

#include <cstdint>
#include <deque>
#include <optional>

#include "stoker/base/bytes.h"
#include "stoker/base/descriptor.h"

namespace stoker {

struct Frame {
  uint32_t kind = 0;
  uint64_t tag = 0;
  Bytes body;
  Descriptor attachment;
};

// Sends and receives frames, in order, over one end of a local stream socket. No call blocks, and
// none raises SIGPIPE: what is sent to a peer that has gone is dropped. One thread at a time may
// call it.
class Channel {
 public:
  // A longer body travels in shared memory, so that it does not wait for the peer to read.
  static constexpr size_t kLongestInline = size_t{128} << 10;

  explicit Channel(Descriptor socket);

  // Queues what the socket does not take at once. A frame with an attachment has a short body.
  // Throws IoError.
  void send(uint32_t kind, uint64_t tag, ByteView body = {}, Descriptor attachment = {});
  // True if nothing is queued any more. Throws IoError.
  bool flush();
  // Drops the queue. The peer sees the end, even if forked processes hold this socket too.
  void hang_up();

  // The next frame, if all of it has arrived. Throws IoError.
  std::optional<Frame> receive();
  // Whether receive() has found that the peer will send no more.
  bool at_end() const { return at_end_; }

  // Fires when flush() or receive() can get further.
  pollfd interest() const;

 private:
  struct Header {
    uint64_t tag = 0;
    uint64_t inline_size = 0;
    uint32_t kind = 0;
    uint32_t body_is_attached = 0;
  };
  struct Outgoing {
    Bytes bytes;
    Descriptor attachment;
    size_t sent = 0;
  };

  // Reads on from `received_`. True once `part` is full.
  bool fill(std::span<uint8_t> part);

  Descriptor socket_;
  std::deque<Outgoing> queue_;
  Header header_;
  bool has_header_ = false;
  Frame incoming_;
  size_t received_ = 0;
  bool at_end_ = false;
};

}  // namespace stoker

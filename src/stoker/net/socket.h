// TCP. No call blocks or raises SIGPIPE, and no socket passes to a child.
#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/base/descriptor.h"
#include "stoker/net/network.h"
#include "stoker/os/descriptor_limit.h"

namespace stoker {

// One thread at a time may call it.
class Connection {
 public:
  // Starts to connect; a failure shows in error(). If `mtu` is given, no packet in either direction
  // is longer than that. On macOS the limit holds only for the packets that this end sends.
  Connection(const IpAddress& address, uint16_t port, int mtu = 0);
  explicit Connection(Descriptor accepted);

  // Queues the bytes for the next exchange().
  void send(std::string_view bytes) { outgoing_ += bytes; }
  // Sends what it can, and receives until incoming() holds `most` bytes.
  void exchange(size_t most);
  // The caller erases what it has used.
  std::string& incoming() { return incoming_; }
  size_t unsent() const { return outgoing_.size(); }

  bool was_connected() const { return was_connected_; }
  // The peer has closed it, or it has failed. What came before is still in incoming().
  bool has_ended() const { return has_ended_; }
  // The value of errno, or 0.
  int error() const { return error_; }
  // Fires when exchange() can get further.
  pollfd interest() const;

 private:
  void limit_segments();
  void end(int error);

  Descriptor socket_;
  int segment_size_ = 0;
  std::string outgoing_;
  std::string incoming_;
  bool was_connected_ = false;
  bool has_ended_ = false;
  int error_ = 0;
};

class Listener {
 public:
  // Listens on `address`, or on all of this host's addresses if there is none. Port 0 is any free
  // one. Throws IoError.
  Listener(const std::optional<IpAddress>& address, uint16_t port);

  uint16_t port() const;
  std::optional<Connection> accept();
  pollfd interest() const { return {socket_.number(), POLLIN, 0}; }

 private:
  Descriptor socket_;
};

}  // namespace stoker

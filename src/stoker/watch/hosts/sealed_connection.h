#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/base/sha256.h"
#include "stoker/net/socket.h"

namespace stoker::watch::hosts {

struct Message {
  uint8_t kind = 0;
  std::string body;
};

// Messages between two holders of one key. A message that is forged, changed, repeated, reordered
// or taken from another connection ends this one, and is never delivered. Nothing is hidden.
// docs/formats/link.md has the format. No call blocks; one thread at a time may call it.
class SealedConnection {
 public:
  static constexpr size_t kLongestBody = size_t{64} << 20;

  enum class Side : uint8_t { kCaller, kAnswerer };

  SealedConnection(Connection connection, const Digest& key, Side side);

  // Moves bytes, and returns the next message if all of it has come.
  std::optional<Message> receive();
  // Whether send() may be called. The answerer seals nothing for a caller that has not shown the
  // key, since with that a weak key could be searched for.
  bool can_send() const;
  // An overlong message is dropped.
  void send(uint8_t kind, std::string_view body = {});

  bool is_flushed() const { return connection_.unsent() == 0; }
  size_t unsent() const { return connection_.unsent(); }
  bool has_ended() const { return is_broken_ || connection_.has_ended(); }
  pollfd interest() const { return connection_.interest(); }

 private:
  Digest seal(Side sender, uint64_t number, std::string_view header, std::string_view body) const;
  // True once `size` bytes are in.
  bool await(size_t size);

  Connection connection_;
  Digest key_;  // this connection's own, once the greetings are exchanged
  Side side_;
  std::string greeting_;
  bool is_greeted_ = false;
  bool is_broken_ = false;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace stoker::watch::hosts

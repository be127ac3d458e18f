// Named stream sockets between processes of one user on one host. They open no port, and on Linux
// make no file. No call blocks.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "stoker/base/descriptor.h"

namespace stoker {

struct LocalPeer {
  Descriptor socket;
  pid_t id = 0;
};

class LocalListener {
 public:
  // Null if another process listens under `name`, a short word. Throws IoError.
  static std::unique_ptr<LocalListener> open(const std::string& name);
  LocalListener(const LocalListener&) = delete;
  ~LocalListener();

  // A path, or "@" and a name in Linux's abstract namespace.
  const std::string& address() const { return address_; }
  pollfd interest() const { return {socket_.number(), POLLIN, 0}; }
  // The next connection, if one waits. Connections of other users are closed.
  std::optional<LocalPeer> accept();

 private:
  LocalListener(Descriptor socket, std::string address);

  Descriptor socket_;
  std::string address_;
};

// None unless a process of this user listens under `name`. Throws IoError.
std::optional<LocalPeer> connect_local(const std::string& name);

}  // namespace stoker

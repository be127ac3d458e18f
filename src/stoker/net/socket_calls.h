// The calls on stream sockets that differ between Linux and macOS. No descriptor that they give
// passes to a child, and none of them raises SIGPIPE. A failure leaves its reason in errno.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <span>

#include "stoker/base/bytes.h"
#include "stoker/base/descriptor.h"

namespace stoker {

// These two return a socket that does not block, or no descriptor on failure.
Descriptor open_socket(int family);
Descriptor accept_socket(const Descriptor& listener);

// Two connected local sockets, which block. None on failure.
std::array<Descriptor, 2> socket_pair();

void set_socket_option(const Descriptor& socket, int level, int name, int value);

// Whether a call that failed with `error` should be made again once the socket is ready.
bool must_wait(int error);

// How many bytes the socket took, or -1. The attachment goes with the first of them.
ssize_t send_bytes(const Descriptor& socket, ByteView bytes, const Descriptor& attachment = {});

struct Arrival {
  // 0 once the peer has closed its end, and -1 on failure.
  ssize_t size = 0;
  Descriptor attachment{};
  // A descriptor was sent, but this process has too many open to receive it.
  bool lost_attachment = false;
};

Arrival receive_bytes(const Descriptor& socket, std::span<uint8_t> out);

}  // namespace stoker

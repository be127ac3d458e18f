#include "stoker/base/descriptor.h"

#include <fcntl.h>

namespace stoker {

void make_nonblocking(const Descriptor& descriptor) {
  fcntl(descriptor.number(), F_SETFL, fcntl(descriptor.number(), F_GETFL) | O_NONBLOCK);
}

void keep_from_children(const Descriptor& descriptor) {
  fcntl(descriptor.number(), F_SETFD, FD_CLOEXEC);
}

}  // namespace stoker

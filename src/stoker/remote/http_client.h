#pragma once

#include <span>

#include "stoker/remote/hedging.h"
#include "stoker/remote/http_message.h"

namespace stoker {

// Sends a request and waits for its reply. Sends it a second time if `hedging` finds it slow, and
// gives up when the server has been silent for 20 seconds. It follows no redirect.
//
// The body of a reply with status 206 goes to `target`, unless that is empty. `spare` lends its
// memory to any other body. Any thread may call it, also in a forked child. Throws IoError only if
// the process is out of threads or descriptors, or the request is cancelled (cancellation.h).
HttpReply send_request(HttpRequest request, Hedging& hedging, std::span<uint8_t> target = {},
                       Bytes spare = {});

}  // namespace stoker

// One request on its way, shared by the thread that waits for it and the thread that runs libcurl.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>

#include "stoker/base/clock.h"
#include "stoker/remote/http_message.h"

namespace stoker {

// What the transfers of one request have in common.
struct Exchange {
  explicit Exchange(HttpRequest wanted) : request(std::move(wanted)) {}

  const HttpRequest request;
  std::mutex mutex;
  std::condition_variable finished;
};

struct Transfer {
  explicit Transfer(std::shared_ptr<Exchange> shared) : exchange(std::move(shared)) {}

  const std::shared_ptr<Exchange> exchange;
  // The rest is guarded by the exchange's mutex.
  std::span<uint8_t> target;  // takes the body of a reply with status 206, unless it is empty
  HttpReply reply;
  Clock::time_point heard = Clock::now();  // when it began, or bytes last came
  bool is_done = false;
  bool is_abandoned = false;  // Nothing is written to `target` from then on.
};

}  // namespace stoker

// The requests that storage has not answered yet, so that whoever waits can say for what. Any
// thread may call anything here, also in a forked child and while the process exits.
#pragma once

#include <optional>
#include <string>

#include "stoker/base/clock.h"

namespace stoker {

// Records a request for as long as the object lives. It takes no lock and makes no system call.
class PendingRequest {
 public:
  // `path` must outlive it.
  explicit PendingRequest(const std::string& path);
  PendingRequest(const PendingRequest&) = delete;
  ~PendingRequest();

 private:
  size_t slot_;
};

struct Stall {
  std::string path;
  Clock::duration time;

  // One sentence.
  std::string describe() const;
};

// The path and age of the oldest pending request, if there is one.
std::optional<Stall> longest_stall();

// The age at which a request gets a warning. It is longer than a disk takes to spin up.
constexpr std::chrono::seconds kStallWarning{10};

// Returns a warning if a request has been pending for `least`. Only one caller gets it, and only
// once for all the requests that are pending then.
std::optional<std::string> new_stall_warning(Clock::duration least = kStallWarning);

}  // namespace stoker

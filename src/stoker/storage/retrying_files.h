#pragma once

#include <chrono>
#include <memory>

#include "stoker/storage/file_system.h"

namespace stoker {

// Whether the same request may succeed later: EIO, ESTALE, and the errors of a network.
bool is_transient(int error_number);

struct Backoff {
  // The pauses double up to the longest. In all these make about 6 seconds, which rides out a
  // hiccup and still reports a bad disk soon.
  int attempts = 16;
  std::chrono::microseconds first_pause{1000};
  std::chrono::microseconds longest_pause{1'000'000};
  // For a while after a request has used them all up, others get fewer. A whole batch on broken
  // storage would otherwise take many minutes to fail.
  int hasty_attempts = 6;
  std::chrono::microseconds haste{10'000'000};
};

// `files`, except that whatever only reads is tried again after an error that may pass, and is on
// record in pending_requests.h. A stale file is opened anew. system_files() is such a one. It has
// no lock that a forked child could inherit. `files` must outlive it.
std::unique_ptr<FileSystem> with_retries(FileSystem& files, const Backoff& backoff = {});

}  // namespace stoker

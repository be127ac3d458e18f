#pragma once

#include <chrono>
#include <memory>

#include "stoker/storage/file_system.h"

namespace stoker {

// Whether the same request may succeed later: EIO, ESTALE, and the errors of a network.
bool is_transient(int error_number);

struct Backoff {
  // The pause between attempts doubles up to `longest_pause`. The defaults add up to about 6
  // seconds, which rides out a hiccup and still reports a bad disk soon.
  int attempts = 16;
  std::chrono::microseconds first_pause{1000};
  std::chrono::microseconds longest_pause{1'000'000};
  // For the time `haste` after one request has failed all its attempts, other requests get only
  // `hasty_attempts`. A whole batch on broken storage would otherwise take many minutes to fail.
  int hasty_attempts = 6;
  std::chrono::microseconds haste{10'000'000};
};

// Wraps `files` so that a request that only reads is retried after a transient error, and a stale
// file is opened anew. Requests are recorded as PendingRequests. system_files() is wrapped in this
// way. The wrapper has no lock that a forked child could inherit. `files` must outlive it.
std::unique_ptr<FileSystem> with_retries(FileSystem& files, const Backoff& backoff = {});

}  // namespace stoker

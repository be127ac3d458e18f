#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace stoker {

// A long job should look at `cancelled` now and then, and return or throw once it is set.
using NumberedJob = std::function<void(uint64_t number, const std::atomic<bool>& cancelled)>;

// Runs jobs 0 to count - 1 on up to `threads` new threads, while the calling thread calls
// `on_progress`, if set, ten times a second. The first exception from either cancels the rest and
// is rethrown. A job that is stuck on storage is then abandoned, so `job` must own all that it
// uses. Work that borrows from its caller needs for_each_in_parallel().
void run_jobs(uint64_t count, int threads, NumberedJob job,
              const std::function<void(uint64_t done)>& on_progress);

}  // namespace stoker

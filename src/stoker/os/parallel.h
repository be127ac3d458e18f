#pragma once

#include <cstddef>
#include <functional>

namespace stoker {

// Calls `work` for each number below `count`, on up to `threads` threads, the caller's among them.
// After a failure no further call starts, and the error of the lowest number is thrown. Unlike
// run_jobs() it waits for all calls, so `work` may borrow from the caller. On storage that may be
// dead, call it from a thread that can be abandoned.
void for_each_in_parallel(size_t count, size_t threads, const std::function<void(size_t)>& work);

}  // namespace stoker

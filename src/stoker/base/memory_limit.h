// The limits of `ulimit -v` and `ulimit -d`. glibc ends the process when it finds no memory for a
// thread's own data, so large allocations and new threads must fail before the last bytes are gone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace stoker {

// How many more bytes the process may map. Nothing if it has no limit, or the system does not tell.
std::optional<uint64_t> memory_left();

// Call this before a large allocation. Throws std::bad_alloc if `size` bytes would leave too few
// for the small allocations of all threads. The check is quick, because it notices a new limit only
// at the next call of memory_left().
void check_memory_left(size_t size);

}  // namespace stoker

// Memory straight from the system, which takes it back at once when it is freed.
#pragma once

#include <cstddef>

namespace stoker {

constexpr size_t kHugePageSize = size_t{2} << 20;

// Huge pages where the system has them. They take no memory until touched. Throws std::bad_alloc.
void* allocate_pages(size_t size);
void free_pages(void* pages, size_t size);

}  // namespace stoker

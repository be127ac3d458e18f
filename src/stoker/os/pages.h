// Memory straight from the system, which takes it back at once when it is freed.
#pragma once

#include <cstddef>

namespace stoker {

constexpr size_t kHugePageSize = size_t{2} << 20;

// Allocates huge pages where the system has them. They take no memory until touched. Throws
// std::bad_alloc.
void* allocate_pages(size_t size);
void free_pages(void* pages, size_t size);

// Asks for huge pages behind memory from any allocator. Call it before the memory is filled:
// faulting a large table in by small pages takes longer than reading it from the page cache.
void prefer_huge_pages(void* memory, size_t size);

// Makes glibc's malloc keep what this process frees, up to a limit. It would otherwise return a
// batch's samples to the system, and fault their pages in again for the next batch. The user's own
// MALLOC_ variables win. Call it while no other thread allocates.
void keep_freed_memory();

}  // namespace stoker

#include "stoker/os/pages.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "stoker/base/bytes.h"
#include "stoker/base/memory_limit.h"

namespace stoker {

void* allocate_pages(size_t size) {
  // Linux aligns a mapping for huge pages if its size is a multiple of theirs.
  size = round_up(size, kHugePageSize);
  check_memory_left(size);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  prefer_huge_pages(pages, size);
  return pages;
}

void free_pages(void* pages, size_t size) { munmap(pages, round_up(size, kHugePageSize)); }

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  if (std::align(kHugePageSize, kHugePageSize, memory, size) == nullptr) return;
  madvise(memory, size - size % kHugePageSize, MADV_HUGEPAGE);
#endif
}

void keep_freed_memory() {
#ifdef __GLIBC__
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (std::getenv("MALLOC_MMAP_THRESHOLD_") == nullptr) mallopt(M_MMAP_THRESHOLD, 32 << 20);
  if (std::getenv("MALLOC_TRIM_THRESHOLD_") == nullptr) mallopt(M_TRIM_THRESHOLD, 512 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
#endif
}

}  // namespace stoker

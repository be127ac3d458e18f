#include "stoker/base/memory_limit.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "stoker/base/descriptor.h"

namespace stoker {
namespace {

constexpr uint64_t kMemoryReserve = uint64_t{4} << 20;
// Python and other libraries allocate too, so what was left is not trusted for more than this.
constexpr uint64_t kMostMemoryCredit = uint64_t{32} << 20;

constinit std::atomic<bool> memory_is_limited = false;
// The bytes that may be allocated before the system is asked again.
constinit std::atomic<int64_t> memory_credit = 0;

rlim_t soft_limit(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

struct MappedBytes {
  uint64_t all;
  uint64_t data;
};

// It allocates nothing. macOS has no such file, and enforces neither limit.
std::optional<MappedBytes> mapped_bytes() {
  const Descriptor file(::open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  std::array<char, 160> text{};
  if (!file || ::read(file.number(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  std::array<uint64_t, 6> pages{};
  char* rest = text.data();
  for (uint64_t& count : pages) count = std::strtoull(rest, &rest, 10);
  const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  return MappedBytes{pages[0] * page, pages[5] * page};
}

}  // namespace

std::optional<uint64_t> memory_left() {
  const rlim_t all = soft_limit(RLIMIT_AS);
  const rlim_t data = soft_limit(RLIMIT_DATA);
  const bool is_limited = all != RLIM_INFINITY || data != RLIM_INFINITY;
  if (memory_is_limited != is_limited) memory_is_limited = is_limited;
  const std::optional<MappedBytes> mapped = is_limited ? mapped_bytes() : std::nullopt;
  if (!mapped) return std::nullopt;
  const auto left = [](uint64_t limit, uint64_t used) { return limit - std::min(limit, used); };
  return std::min(left(all, mapped->all), left(data, mapped->data));
}

void check_memory_left(size_t size) {
  if (!memory_is_limited.load(std::memory_order_relaxed)) return;
  const auto cost = static_cast<int64_t>(std::min<uint64_t>(size, kMostMemoryCredit + 1));
  if (memory_credit.fetch_sub(cost) >= cost) return;
  memory_credit = 0;
  const uint64_t left = memory_left().value_or(~uint64_t{0});
  if (left < kMemoryReserve || left - kMemoryReserve < size) throw std::bad_alloc();
  const uint64_t spare = left - kMemoryReserve - size;
  memory_credit = static_cast<int64_t>(std::min(spare / 4, kMostMemoryCredit));
}

}  // namespace stoker

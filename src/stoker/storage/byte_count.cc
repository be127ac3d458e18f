#include "stoker/storage/byte_count.h"

#include <fmt/format.h>

#include <array>

namespace stoker {

std::string format_bytes(uint64_t count) {
  if (count < 1024) return fmt::format("{} bytes", count);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(count) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

std::string too_large(uint64_t size, uint64_t limit) {
  return fmt::format("is too large: it holds {} bytes, and the limit is {}", size,
                     format_bytes(limit));
}

}  // namespace stoker

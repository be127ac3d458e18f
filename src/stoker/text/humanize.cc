#include "stoker/text/humanize.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include "stoker/text/strings.h"

namespace stoker {

std::string about(double number) {
  if (!std::isfinite(number) || number < 0.001) return "0";
  if (number < 9.95) return fmt::format("{:.2g}", number);
  double unit = 1;
  while (number / unit >= 1000) unit *= 10;
  std::string digits = fmt::format("{:.0f}", std::round(number / unit) * unit);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string about_seconds(double seconds) {
  if (seconds < 0.9995e-3) return about(seconds * 1e6) + " µs";
  return seconds < 0.9995 ? about(seconds * 1e3) + " ms" : about(seconds) + " s";
}

std::string about_bytes(double bytes) {
  constexpr std::array kUnits = {"bytes", "kB", "MB", "GB", "TB", "PB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{} {}", about(bytes), kUnits[unit]);
}

std::string counted(uint64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return fmt::format("1 {}", one);
  return many.empty() ? fmt::format("{} {}s", count, one) : fmt::format("{} {}", count, many);
}

std::string listed(const std::vector<std::string>& items) {
  constexpr size_t kMostShown = 6;
  if (items.size() <= 1) return joined(items, "");
  const size_t first = std::min(items.size(), kMostShown) - 1;
  const std::string last =
      items.size() > kMostShown ? fmt::format("{} more", items.size() - first) : items.back();
  return joined({items.begin(), items.begin() + static_cast<ptrdiff_t>(first)}, ", ") + " and " +
         last;
}

}  // namespace stoker

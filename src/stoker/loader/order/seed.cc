#include "stoker/loader/order/seed.h"

#include <fmt/format.h>

#include "stoker/base/error.h"
#include "stoker/text/text.h"

namespace stoker {

std::optional<uint64_t> parse_seed(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const bool negative = text.starts_with('-');
  const std::string_view digits = text.substr(negative ? 1 : 0);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    throw UsageError(
        fmt::format("STOKER_SEED is \"{}\", which is not an integer. Set it to one, or unset it.",
                    printable(text)));
  }
  uint64_t value = 0;
  for (const char digit : digits) value = value * 10 + static_cast<uint64_t>(digit - '0');
  return negative ? 0 - value : value;
}

}  // namespace stoker

#include "stoker/loader/seed.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "stoker/base/error.h"
#include "stoker/base/text.h"

namespace stoker {
namespace {

std::optional<uint64_t> parse_seed(std::string_view variable, const char* text) {
  if (text == nullptr || *text == '\0') return std::nullopt;
  std::string_view digits = text;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    throw UsageError(
        fmt::format("{} is \"{}\", which is not an integer. Set it to one, or unset it.", variable,
                    printable(text)));
  }
  uint64_t value = 0;
  for (const char digit : digits) value = value * 10 + static_cast<uint64_t>(digit - '0');
  return negative ? 0 - value : value;
}

}  // namespace

SeedSources SeedSources::with_environment(std::optional<uint64_t> argument,
                                          std::optional<uint64_t> trainer) {
  return {argument, std::getenv("STOKER_SEED"), std::getenv("PL_GLOBAL_SEED"), trainer};
}

std::optional<uint64_t> choose_seed(const SeedSources& sources, bool sharded) {
  if (sources.argument) return sources.argument;
  if (const auto seed = parse_seed("STOKER_SEED", sources.stoker_seed)) return seed;
  if (const auto seed = parse_seed("PL_GLOBAL_SEED", sources.lightning_seed)) return seed;
  return sharded ? std::nullopt : sources.trainer;
}

uint64_t next_stream() {
  static constinit std::atomic<uint64_t> streams = 0;
  return streams++;
}

}  // namespace stoker

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "stoker/math/random.h"

namespace stoker {

// The root of all of a loader's randomness. Streams keep loaders with one seed apart.
struct Seed {
  uint64_t value = 0;
  uint64_t stream = 0;
  // Takes the place of key() for the order of the samples. Ranks must share their order, and may
  // differ in the rest.
  std::optional<Key> order = std::nullopt;
  // The epoch in which the script seeded its loader again. It gets the randomness of epoch 0.
  uint64_t first_epoch = 0;

  Key key() const { return Key(value).child(stream); }
  Key epoch_key(uint64_t epoch) const { return key().child(epoch - first_epoch); }
  Key order_key(uint64_t epoch) const { return order.value_or(key()).child(epoch - first_epoch); }
};

// Reads the text of STOKER_SEED: any decimal integer, taken modulo 2^64. Empty text gives nothing,
// and other text throws UsageError.
std::optional<uint64_t> parse_seed(std::string_view text);

}  // namespace stoker

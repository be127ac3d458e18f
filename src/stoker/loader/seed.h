#pragma once

#include <cstdint>
#include <optional>

#include "stoker/base/random.h"

namespace stoker {

// The root of all of a loader's randomness. Streams keep loaders with one seed apart.
struct Seed {
  uint64_t value = 0;
  uint64_t stream = 0;

  Key key() const { return Key(value).child(stream); }
};

// Where a seed may come from, in order of precedence.
struct SeedSources {
  std::optional<uint64_t> argument;
  // The texts of STOKER_SEED and PL_GLOBAL_SEED; null where unset.
  const char* stoker_seed = nullptr;
  const char* lightning_seed = nullptr;
  // The seed of the trainer's generator. Scripts give each rank another, so shards ignore it.
  std::optional<uint64_t> trainer;

  // With this process's variables, which must not change while the result is in use.
  static SeedSources with_environment(std::optional<uint64_t> argument,
                                      std::optional<uint64_t> trainer);
};

// Nothing where no source applies. A variable is any decimal integer, taken modulo 2^64; throws
// UsageError for other text.
std::optional<uint64_t> choose_seed(const SeedSources& sources, bool sharded);

// Numbers this process's shuffled loaders that have no seed argument, from 0.
uint64_t next_stream();

}  // namespace stoker

// XXH3's 64-bit hash, for checksums and identities. It finds accidents, not forgeries.
#pragma once

#include <cstdint>
#include <memory>

#include "stoker/base/bytes.h"

struct XXH3_state_s;

namespace stoker {

uint64_t hash64(ByteView bytes);

// The hash of bytes that come in pieces; equal to hash64 of them all.
class Hasher {
 public:
  Hasher();

  void add(ByteView bytes);
  // Adds the number's eight bytes, little-endian.
  void add(uint64_t number);
  uint64_t finish() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };

  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace stoker

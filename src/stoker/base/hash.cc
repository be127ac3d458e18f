#include "stoker/base/hash.h"

#include <xxhash.h>

#include <array>
#include <new>

// Where xxHash was built with it, this header redirects the calls below to the CPU's widest
// vectors.
#ifdef STOKER_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace stoker {

uint64_t hash64(ByteView bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void Hasher::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

Hasher::Hasher() : state_(XXH3_createState()) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(ByteView bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

void Hasher::add(uint64_t number) { add(std::bit_cast<std::array<uint8_t, 8>>(number)); }

uint64_t Hasher::finish() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace stoker

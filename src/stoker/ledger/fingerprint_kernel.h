#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace stoker::ledger {

constexpr size_t kBlockWords = 1024;
constexpr size_t kBlockBytes = kBlockWords * sizeof(uint32_t);

// The halves of an odd 64-bit key for each word of a block.
struct BlockKeys {
  alignas(64) std::array<uint32_t, kBlockWords> low;
  alignas(64) std::array<uint32_t, kBlockWords> high;
};

// The sum of each 32-bit word times its key, modulo 2^64. `size` is at most kBlockBytes; zeros
// complete the last word.
uint64_t weighted_sum(const uint8_t* data, size_t size, const BlockKeys& keys);

}  // namespace stoker::ledger

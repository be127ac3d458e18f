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

// Fills a block with every third value of `width` bytes: 1, 2 or 4. It reads three blocks' bytes,
// and asks the cache for the block at `ahead`.
void pick_thirds(const uint8_t* data, size_t width, const uint8_t* ahead, uint8_t* block);

// Writes the columns of a matrix of 32-bit words one after another. Both sides are at least 4, and
// the rows lie `pitch` words apart.
void turn_words(const uint32_t* data, size_t rows, size_t columns, size_t pitch, uint32_t* turned);

}  // namespace stoker::ledger

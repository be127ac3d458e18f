// Huffman decoding of a sequential JPEG's MCUs: the groups of blocks that its scan is made of.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "stoker/image/jpeg/huffman.h"

namespace stoker::mcus {

constexpr int kMostBlocks = 10;
// The most that decoding an MCU reads, with any content.
constexpr size_t kMostBytes =
    size_t{kMostBlocks} * 64 * (huffman::kLongestCode + huffman::kLargestSize) / 8 + 24;
// Decoding writes anything to this many coefficients after its last block.
constexpr size_t kSpareCoefficients = 128;

struct Layout {
  struct Block {
    const huffman::DcTable* dc;
    const huffman::AcTable* ac;
    size_t component;
  };
  std::array<Block, kMostBlocks> blocks{};
  int count = 0;
};

struct Cursor {
  size_t bit = 0;
  std::array<uint16_t, 3> last_dc{};
  // Set by bits that are no code and by a block of over 64 coefficients.
  bool is_lost = false;
};

// Decodes MCUs, at least one, until it has `count` or the next would start after `last_byte`.
// `bytes` has no stuffing. Each block is 64 coefficients in zigzag order; with no `blocks`, only
// the cursor moves. Returns how many it did.
int decode(const Layout& layout, const uint8_t* bytes, size_t last_byte, Cursor& cursor, int count,
           int16_t* blocks);

struct Copied {
  size_t read = 0;
  size_t written = 0;
};

// Copies a scan's bytes without the zero that follows each 0xff. Stops within a vector of a
// marker or the end of either span, and never between a 0xff and its zero. It writes anything to
// the rest of `to`.
Copied unstuff(ByteView from, std::span<uint8_t> to);

// The place of the first 0xff that a byte other than zero follows, or the size.
size_t find_marker(ByteView bytes);

}  // namespace stoker::mcus

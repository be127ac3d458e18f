// Packs 16 blocks into a tile, as docs/formats/tiles.md lays it out.
#include "stoker/image/tiles/tile_kernel.h"
#include "stoker/math/simd_config.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/tiles/tile_packer_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"
#include "stoker/image/tiles/block_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using tiles::kBlocks;
using tiles::kCoefficients;

// Makes the DC values relative to the middle of their range. Blocks outside the image stay 0.
HWY_INLINE int16_t centre(const tiles::Blocks& blocks, int16_t* dc) {
  int16_t low = dc[0];
  int16_t high = low;
  for (size_t lane = 0; lane < kBlocks; ++lane) {
    if (blocks[lane] == nullptr) continue;
    low = std::min(low, dc[lane]);
    high = std::max(high, dc[lane]);
  }
  const auto base = static_cast<int16_t>((low + high + 1) >> 1);
  for (size_t lane = 0; lane < kBlocks; ++lane) {
    if (blocks[lane] != nullptr) dc[lane] -= base;
  }
  return base;
}

// The bits that hold each value in two's complement. Eleven would let one straddle three bytes.
HWY_INLINE uint32_t width_of(const int16_t* values) {
  const Tag<int16_t, 16> d;
  const auto low = hn::Load(d, values);
  const auto high = hn::Load(d, values + 8);
  const auto changes =
      as<uint64_t>(hn::Or(hn::Xor(low, hn::Add(low, low)), hn::Xor(high, hn::Add(high, high))));
  uint64_t all = hn::GetLane(hn::Or(changes, hn::Shuffle01(changes)));
  all |= all >> 32;
  const uint32_t width =
      31 - std::countl_zero(static_cast<uint32_t>((all | all >> 16) << 1 | 1) & 0x1ffffU);
  return width == 11 ? 12 : width;
}

// Writes 2 * width bytes, and anything to the 16 after them.
HWY_INLINE void put_packed(const int16_t* values, int width, uint8_t* to) {
  const Tag<uint32_t, 32> d;
  const Tag<uint64_t, 32> wide;
  const auto mask = hn::Set(d, (1U << width) - 1);
  alignas(32) uint64_t fours[4];
  for (size_t lane = 0; lane < kBlocks; lane += 2 * hn::Lanes(d)) {
    const auto ones = as<uint32_t>(hn::Load(Tag<int16_t, 32>(), values + lane));
    const auto twos = as<uint64_t>(hn::Or(
        hn::And(ones, mask), hn::ShiftLeftSame(hn::And(hn::ShiftRight<16>(ones), mask), width)));
    hn::Store(hn::Or(hn::And(twos, hn::Set(wide, 0xffffffff)),
                     hn::ShiftLeftSame(hn::ShiftRight<32>(twos), 2 * width)),
              wide, fours + lane / 4);
  }
  for (size_t half = 0; half < 2; ++half, to += width) {
    store(to, fours[2 * half] | fours[2 * half + 1] << 4 * width);
    store(to + 8, fours[2 * half + 1] >> 1 >> (63 - 4 * width));
  }
}

size_t encode_tile(const tiles::Blocks& blocks, const tiles::Scaling& scaling, uint8_t* tile) {
  using V = BlockReader::V;
  alignas(32) int16_t values[kCoefficients][kBlocks];
  const BlockReader reader(blocks, scaling);
  const size_t places = reader.live_places();
  const auto keep = [&](size_t place, size_t lane, V quantized, V /*scaled*/)
                        HWY_ATTR { hn::Store(quantized, BlockReader::D(), values[place] + lane); };
  if (!reader.read(places, keep)) return 0;

  store(tile + 1, centre(blocks, values[0]));
  uint8_t widths[kCoefficients];
  size_t count = 0;
  for (size_t k = 0; k < places; ++k) {
    widths[k] = static_cast<uint8_t>(width_of(values[k]));
    count = widths[k] != 0 ? k + 1 : count;
  }
  tile[0] = static_cast<uint8_t>(count);
  uint8_t* to = tile + tiles::kTileHeaderBytes;
  for (size_t k = 0; k < count; k += 2) *to++ = widths[k] | widths[k + 1] << 4;
  for (size_t k = 0; k < count; to += 2 * widths[k++]) put_packed(values[k], widths[k], to);
  return static_cast<size_t>(to - tile);
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(encode_tile);

size_t tiles::encode(const Blocks& blocks, const Scaling& scaling, uint8_t* tile) {
  return STOKER_DISPATCH(encode_tile)(blocks, scaling, tile);
}

}  // namespace stoker
#endif

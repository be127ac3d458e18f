// Unpacks tiles and runs the IDCT. A lane is a block, so the IDCT needs no transpose.
#include "stoker/image/tiles/tile_kernel.h"
#include "stoker/math/simd_config.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/tiles/tile_kernel_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"
#include "stoker/image/tiles/block_ops-inl.h"

#ifndef STOKER_TILE_KERNEL_TABLES
#define STOKER_TILE_KERNEL_TABLES
namespace stoker::tiles {
namespace {

// How to turn 8 values of one width into int16 lanes: gather the two bytes around each, multiply to
// push it to the top, and shift it down again with its sign.
struct alignas(64) Unpacker {
  uint8_t bytes[16];
  int16_t multipliers[8];
  uint64_t shift[2];
};

constexpr std::array<Unpacker, 16> kUnpackers = [] {
  std::array<Unpacker, 16> all{};
  for (int width = 1; width <= 12; ++width) {
    if (width == 11) continue;
    for (int lane = 0; lane < 8; ++lane) {
      const int bit = lane * width;
      all[width].bytes[2 * lane] = static_cast<uint8_t>(bit / 8);
      all[width].bytes[2 * lane + 1] = static_cast<uint8_t>(bit / 8 + 1);
      all[width].multipliers[lane] = static_cast<int16_t>(1 << (16 - width - bit % 8));
    }
    all[width].shift[0] = 16 - width;
  }
  return all;
}();

// The inverse of kZigzag.
constexpr std::array<uint8_t, kCoefficients> kPlaces = [] {
  std::array<uint8_t, kCoefficients> places{};
  for (uint8_t place = 0; place < kCoefficients; ++place) places[kZigzag[place]] = place;
  return places;
}();

// These first places of the zigzag lie in the first four rows and columns.
constexpr size_t kLowPlaces = 10;

// The most that unpacking reads of a tile with any content.
constexpr size_t kMostTileBytes =
    kTileHeaderBytes + kCoefficients / 2 + size_t{kCoefficients} * 2 * 15 + 16;

}  // namespace
}  // namespace stoker::tiles
#endif

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using namespace tiles;

// A vector of 64 bytes spans two tiles.
constexpr int kTilesAtOnce = kVectorBytes == 64 ? 2 : 1;
constexpr size_t kLanes = size_t{kTilesAtOnce} * kBlocks;

using Words = Vector<int16_t>;
using Sums = Vector<int32_t>;

// Dequantized, in zigzag order.
struct alignas(64) Coefficients {
  int16_t at[kCoefficients][kLanes];
};

HWY_INLINE void unpack_coefficient(const uint8_t* packed, size_t width, uint32_t multiplier,
                                   int16_t* to) {
  const Tag<int16_t, 32> d;
  const Tag<uint8_t, 32> bytes;
  const Unpacker& unpacker = kUnpackers[width];
  for (size_t lane = 0; lane < kBlocks; lane += hn::Lanes(d)) {
    const auto gathered = hn::TableLookupBytes(load_blocks(bytes, packed + lane / 8 * width, width),
                                               hn::LoadDup128(bytes, unpacker.bytes));
    const auto on_top = hn::Mul(as<int16_t>(gathered), hn::LoadDup128(d, unpacker.multipliers));
#if STOKER_SIMD_X86 && HWY_TARGET <= HWY_AVX2
    // Takes the count from memory, which spares a move between register files.
    auto count = hn::Load(Tag<uint64_t, 16>(), unpacker.shift);
    compute_now(count);
    const decltype(on_top) values{_mm256_sra_epi16(on_top.raw, count.raw)};
#else
    const auto values = hn::ShiftRightSame(on_top, static_cast<int>(unpacker.shift[0]));
#endif
    hn::Store(hn::Mul(values, as<int16_t>(hn::Set(Tag<uint32_t, 32>(), multiplier))), d, to + lane);
  }
}

// Sets the coefficients of one tile, from `first` up to `end`, to zero.
HWY_INLINE void clear(Coefficients& out, size_t slot, size_t first, size_t end) {
  const Tag<int16_t, 32> d;
  auto zero = hn::Zero(d);
#if STOKER_SIMD_X86
  compute_now(zero);  // or the loop becomes a call to memset
#endif
  for (size_t k = first; k < end; k += 2) {
    for (size_t lane = slot * kBlocks; lane < (slot + 1) * kBlocks; lane += hn::Lanes(d)) {
      hn::Store(zero, d, out.at[k] + lane);
      hn::Store(zero, d, out.at[k + 1] + lane);
    }
  }
}

// Unpacks a tile's coefficients, an even number of them and at least two. Returns its size.
HWY_INLINE size_t unpack(const uint8_t* tile, const Multipliers& multipliers, Coefficients& out,
                         size_t slot) {
  const size_t pairs = (tile[0] + 1U) / 2;
  const uint8_t* widths = tile + kTileHeaderBytes;
  const uint8_t* packed = widths + pairs;
  if (pairs == 0) clear(out, slot, 0, 2);
  for (size_t pair = 0; pair < pairs; ++pair) {
    const size_t first = widths[pair] & 15U;
    const size_t second = widths[pair] >> 4U;
    const size_t k = 2 * pair;
    unpack_coefficient(packed, first, multipliers[k], out.at[k] + slot * kBlocks);
    packed += 2 * first;
    unpack_coefficient(packed, second, multipliers[k + 1], out.at[k + 1] + slot * kBlocks);
    packed += 2 * second;
  }
  const Tag<int16_t, 32> d;
  const auto base = hn::Set(d, static_cast<int16_t>(load<uint16_t>(tile + 1) * multipliers[0]));
  for (size_t lane = slot * kBlocks; lane < (slot + 1) * kBlocks; lane += hn::Lanes(d)) {
    hn::Store(hn::Add(hn::Load(d, out.at[0] + lane), base), d, out.at[0] + lane);
  }
  return static_cast<size_t>(packed - tile);
}

// The two inputs that share an int32 lane. Where only four inputs are live, two pairs hold them.
template <int kLive>
constexpr int kPairs[4][2] = {{0, kLive == 4 ? 2 : 4}, {1, 3}, {2, 6}, {5, 7}};

// A one-dimensional IDCT of kLive inputs (4 or 8; the others are zero), with the matrix times
// kScale.
template <int kLive, int kScale>
class Butterfly {
 public:
  // `bias` is added to input 0, which moves all outputs alike.
  HWY_INLINE Butterfly(const Words (&pairs)[kLive / 2], int bias) : pairs_(pairs) {
    const Words first = hn::Add(pairs[0], set_pair(Tag<int16_t>(), bias, 0));
    if constexpr (kLive == 4) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) even_[k] = product(first, 0, k);
    } else {
#pragma GCC unroll 2
      for (int k = 0; k < 2; ++k) {
        const Sums flat = product(first, 0, k);
        const Sums wave = product(pairs[2], 2, k);
        even_[k] = hn::Add(flat, wave);
        even_[3 - k] = hn::Sub(flat, wave);
      }
    }
  }

  // Outputs k and 7 - k.
  HWY_INLINE void outputs(int k, Sums& low, Sums& high) const {
    Sums odd = product(pairs_[1], 1, k);
    if constexpr (kLive == 8) odd = hn::Add(odd, product(pairs_[3], 3, k));
    low = hn::Add(even_[k], odd);
    high = hn::Sub(even_[k], odd);
  }

 private:
  static HWY_INLINE Sums product(Words inputs, int pair, int k) {
    return dot_pairs(inputs, set_pair(Tag<int16_t>(), kScale * kIdct[k][kPairs<kLive>[pair][0]],
                                      kScale * kIdct[k][kPairs<kLive>[pair][1]]));
  }

  const Words (&pairs_)[kLive / 2];
  Sums even_[4];
};

// The high halves of a and b, side by side.
HWY_INLINE Words high_halves(Sums a, Sums b) {
  return hn::OddEven(as<int16_t>(b), as<int16_t>(hn::ShiftRight<16>(as<uint32_t>(a))));
}

// Runs two IDCTs and pairs their outputs: out[k][slot] holds output k of both.
template <int kLive, int kScale, int kSlots>
HWY_INLINE void transform_two(const Words (&a)[kLive / 2], const Words (&b)[kLive / 2], int bias,
                              Words (&out)[8][kSlots], int slot) {
  const Butterfly<kLive, kScale> first(a, bias);
  const Butterfly<kLive, kScale> second(b, bias);
#pragma GCC unroll 4
  for (int k = 0; k < 4; ++k) {
    Sums low[2];
    Sums high[2];
    first.outputs(k, low[0], high[0]);
    second.outputs(k, low[1], high[1]);
    out[k][slot] = high_halves(low[0], low[1]);
    out[7 - k][slot] = high_halves(high[0], high[1]);
  }
}

// The first pass, down the columns of each block. Each 16 bytes of coefficients are two columns of
// blocks in the tile; kUpper picks the second.
template <int kLive, bool kUpper>
HWY_INLINE void transform_columns(const Coefficients& in, size_t lane,
                                  Words (&rows)[8][kLive / 2]) {
  const Tag<int16_t> d;
#pragma GCC unroll 4
  for (int slot = 0; slot < kLive / 2; ++slot) {
    Words columns[2][kLive / 2];
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      const int u = kPairs<kLive>[slot][side];
#pragma GCC unroll 4
      for (int pair = 0; pair < kLive / 2; ++pair) {
        const Words a = hn::Load(d, in.at[kPlaces[8 * kPairs<kLive>[pair][0] + u]] + lane);
        const Words b = hn::Load(d, in.at[kPlaces[8 * kPairs<kLive>[pair][1] + u]] + lane);
        columns[side][pair] = kUpper ? zip_high<int16_t>(a, b) : zip_low<int16_t>(a, b);
      }
    }
    constexpr int kRounding = (1 << 15) / (2 * kIdct[0][0]);
    transform_two<kLive, 2>(columns[0], columns[1], kRounding, rows, slot);
  }
}

// The second pass, along the rows, and the stores. Each 16 bytes of a vector are one column of four
// blocks, and the next 16 belong two columns of blocks further.
template <int kLive>
HWY_NOINLINE void transform_rows(const Words (&rows)[8][kLive / 2], Lines out) {
  // This pass drops 18 bits. The bias rounds, and adds JPEG's level of 128.
  constexpr int kBias = ((128 << 18) + (1 << 17)) / kIdct[0][0];
  Words samples[8][4];  // by x, then by pair of rows
#pragma GCC unroll 1
  for (int slot = 0; slot < 4; ++slot) {
    transform_two<kLive, 1>(rows[2 * slot], rows[2 * slot + 1], kBias, samples, slot);
  }
#pragma GCC unroll 2
  for (int x = 0; x < 8; ++x) {
    const Words(&pairs)[4] = samples[x];
    const auto a = pack_bytes(hn::ShiftRight<2>(pairs[0]), hn::ShiftRight<2>(pairs[2]));
    const auto b = pack_bytes(hn::ShiftRight<2>(pairs[1]), hn::ShiftRight<2>(pairs[3]));
    const auto upper_rows = zip_low<uint16_t>(a, b);
    const auto lower_rows = zip_high<uint16_t>(a, b);
    store_pieces<16>(zip_low<uint32_t>(upper_rows, lower_rows), out[x], 16 * out.stride);
    store_pieces<16>(zip_high<uint32_t>(upper_rows, lower_rows), out[x] + 16, 16 * out.stride);
  }
}

// For blocks whose coefficients all lie in the first kLive rows and columns.
template <int kLive>
HWY_NOINLINE void inverse_dct(const Coefficients& in, Lines out) {
  for (size_t lane = 0; lane < kLanes; lane += hn::Lanes(Tag<int16_t>())) {
    Words rows[8][kLive / 2];
    transform_columns<kLive, false>(in, lane, rows);
    transform_rows<kLive>(rows, {out[2 * lane], out.stride});
    transform_columns<kLive, true>(in, lane, rows);
    transform_rows<kLive>(rows, {out[2 * lane + 8], out.stride});
  }
}

constexpr size_t kRefused = kCoefficients + 1;

// fill(tile, coefficients, slot) returns the even number of places that it has set, or kRefused.
template <class Fill>
HWY_INLINE bool decode_run(int tiles, Lines columns, const Fill& fill) {
  Coefficients coefficients;
  size_t written[kTilesAtOnce];  // beyond which a slot's coefficients are zero
  std::fill_n(written, kTilesAtOnce, kCoefficients);
  for (int first = 0; first < tiles; first += kTilesAtOnce) {
    size_t most = 0;
    for (int slot = 0; slot < kTilesAtOnce; ++slot) {
      const size_t count = first + slot < tiles ? fill(first + slot, coefficients, slot) : 0;
      if (count == kRefused) return false;
      clear(coefficients, slot, count, written[slot]);
      written[slot] = count;
      most = std::max(most, count);
    }
    const Lines out = {columns[first * kSide], columns.stride};
    if (most <= kLowPlaces) {
      inverse_dct<4>(coefficients, out);
    } else {
      inverse_dct<8>(coefficients, out);
    }
  }
  return true;
}

bool decode_tiles(const Run& run, const Multipliers& multipliers, Lines columns) {
  ByteView rest = run.data;
  return decode_run(run.count, columns, [&](int number, Coefficients& out, size_t slot) HWY_ATTR {
    const size_t size = load<uint16_t>(run.sizes + 2 * number);
    if (size < kTileHeaderBytes || size > rest.size() || rest[0] > kCoefficients) return kRefused;
    const uint8_t* tile = rest.data();
    uint8_t padded[kMostTileBytes];
    if (HWY_UNLIKELY(rest.size() < kMostTileBytes)) {
      std::memset(padded, 0, sizeof padded);
      tile = static_cast<const uint8_t*>(std::memcpy(padded, tile, size));
    }
    if (unpack(tile, multipliers, out, slot) != size) return kRefused;
    rest = rest.subspan(size);
    return std::max<size_t>(round_up<size_t>(tile[0], 2), 2);
  });
}

bool decode_blocks(std::span<const Blocks> run, const Scaling& scaling, Lines columns) {
  const auto count = static_cast<int>(run.size());
  return decode_run(count, columns, [&](int number, Coefficients& out, size_t slot) HWY_ATTR {
    using V = BlockReader::V;
    const BlockReader::D d;
    const BlockReader reader(run[number], scaling);
    const size_t places = reader.live_places();
    const auto keep = [&](size_t place, size_t lane, V /*values*/, V scaled)
                          HWY_ATTR { hn::Store(scaled, d, out.at[place] + slot * kBlocks + lane); };
    if (!reader.read(places, keep)) return kRefused;
    if (places > 16) return places;
    V any = hn::Zero(d);
    for (size_t place = kLowPlaces; place < 16; ++place) {
      for (size_t lane = 0; lane < kBlocks; lane += hn::Lanes(d)) {
        any = hn::Or(any, hn::Load(d, out.at[place] + slot * kBlocks + lane));
      }
    }
    return BlockReader::is_zero(any) ? kLowPlaces : places;
  });
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(decode_tiles);
HWY_EXPORT(decode_blocks);

tiles::Multipliers tiles::multipliers_of(const Quantization& steps) {
  Multipliers multipliers{};
  for (size_t k = 0; k < kCoefficients; ++k) {
    multipliers[k] = static_cast<uint16_t>(steps[k] * kInputScale) * 0x10001U;
  }
  return multipliers;
}

tiles::Scaling::Scaling(const Quantization& steps) : multipliers(multipliers_of(steps)) {
  for (size_t k = 0; k < kCoefficients; ++k) largest[k] = kMaxNorm / steps[k] * 0x10001U;
}

bool tiles::decode(std::span<const Blocks> run, const Scaling& scaling, Lines columns) {
  return STOKER_DISPATCH(decode_blocks)(run, scaling, columns);
}

bool tiles::decode(const Run& run, const Multipliers& multipliers, Lines columns) {
  return STOKER_DISPATCH(decode_tiles)(run, multipliers, columns);
}

}  // namespace stoker
#endif

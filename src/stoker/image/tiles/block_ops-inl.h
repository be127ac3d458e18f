// From 16 separate blocks to vectors whose lanes are the blocks. Included once for each target.
#if defined(STOKER_BLOCK_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_BLOCK_OPS_INL_H
#undef STOKER_BLOCK_OPS_INL_H
#else
#define STOKER_BLOCK_OPS_INL_H
#endif

#include "stoker/image/ops/simd_ops-inl.h"
#include "stoker/image/tiles/tile_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// Reads a tile's coefficients eight places at a time, and checks their norm on the way.
class BlockReader {
 public:
  using D = Tag<int16_t, 32>;
  using V = hn::Vec<D>;
  static constexpr size_t kGroup = 8;

  HWY_INLINE BlockReader(const tiles::Blocks& blocks, const tiles::Scaling& scaling)
      : scaling_(scaling) {
    alignas(64) static constexpr int16_t kZeros[tiles::kCoefficients] = {};
    for (size_t i = 0; i < tiles::kBlocks; ++i) blocks_[i] = blocks[i] ? blocks[i] : kZeros;
  }

  // The places, a multiple of kGroup, after which all blocks hold zeros.
  HWY_INLINE size_t live_places() const {
    for (size_t end = tiles::kCoefficients; end > 16; end -= 16) {
      V any = hn::Zero(D());
#pragma GCC unroll 16
      for (const int16_t* block : blocks_) {
        for (size_t k = end - 16; k < end; k += hn::Lanes(D())) {
          any = hn::Or(any, hn::Load(D(), block + k));
        }
      }
      if (!is_zero(any)) return end;
    }
    return 16;
  }

  // Calls use(place, lane, values, dequantized) for the places before `end`. Returns whether each
  // block's norm is within kMaxNorm; if not, the dequantized values may have overflowed.
  template <class Use>
  HWY_INLINE bool read(size_t end, const Use& use) const {
    using Unsigned = Tag<uint16_t, 32>;
    auto excess = hn::Zero(Unsigned());
    for (size_t lane = 0; lane < tiles::kBlocks; lane += hn::Lanes(D())) {
      auto energy = hn::Zero(Unsigned());
      for (size_t first = 0; first < end; first += kGroup) {
        V group[kGroup];
        load_group(first, lane, group);
#pragma GCC unroll 8
        for (size_t i = 0; i < kGroup; ++i) {
          const V scaled = hn::Mul(group[i], both<int16_t>(scaling_.multipliers[first + i]));
          excess = hn::Or(excess, hn::SaturatedSub(as<uint16_t>(hn::Abs(group[i])),
                                                   both<uint16_t>(scaling_.largest[first + i])));
          energy = hn::SaturatedAdd(energy, as<uint16_t>(hn::MulHigh(scaled, scaled)));
          use(first + i, lane, group[i], scaled);
        }
      }
      // Each square was rounded down.
      constexpr int kScaled = tiles::kMaxNorm * tiles::kInputScale;
      constexpr int kMostEnergy = (kScaled * kScaled >> 16) - tiles::kCoefficients;
      excess = hn::Or(excess, hn::SaturatedSub(energy, hn::Set(Unsigned(), kMostEnergy)));
    }
    return is_zero(as<int16_t>(excess));
  }

  static HWY_INLINE bool is_zero(V v) { return hn::AllTrue(D(), hn::Eq(v, hn::Zero(D()))); }

 private:
  template <class T>
  static HWY_INLINE Vector<T, 32> both(uint32_t halves) {
    return as<T>(hn::Set(Tag<uint32_t, 32>(), halves));
  }

  HWY_INLINE void load_group(size_t first, size_t lane, V (&v)[kGroup]) const {
    const Tag<int16_t, 16> half;
#pragma GCC unroll 8
    for (size_t i = 0; i < kGroup; ++i) {
#if STOKER_SIMD_X86 && HWY_TARGET <= HWY_AVX2
      v[i] = hn::Combine(D(), hn::Load(half, blocks_[lane + i + 8] + first),
                         hn::Load(half, blocks_[lane + i] + first));
#else
      v[i] = hn::Load(half, blocks_[lane + i] + first);
#endif
    }
#pragma GCC unroll 3
    for (int round = 0; round < 3; ++round) riffle<uint16_t>(v);
  }

  const int16_t* blocks_[tiles::kBlocks];
  const tiles::Scaling& scaling_;
};

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Vector operations that Highway 1.0.3 lacks. Included once for each target.
//
// A block is 16 bytes of a vector. Interleaving and packing work within each block, so that one
// undoes the other at any vector size. Only x86 has vectors of more than one block.
#if defined(STOKER_SIMD_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_SIMD_OPS_INL_H
#undef STOKER_SIMD_OPS_INL_H
#else
#define STOKER_SIMD_OPS_INL_H
#endif

#include <hwy/highway.h>

#include <utility>

#undef STOKER_SIMD_X86
#define STOKER_SIMD_X86 (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Vector<T> fills a register; Vector<T, 32> is at most 32 bytes of one.
template <class T, size_t kBytes = 64>
using Tag = hn::CappedTag<T, kBytes / sizeof(T)>;
template <class T, size_t kBytes = 64>
using Vector = hn::Vec<Tag<T, kBytes>>;

constexpr size_t kVectorBytes = hn::MaxLanes(Tag<uint8_t>());

// The same bits as lanes of T.
template <class T, class V>
HWY_INLINE auto as(V v) {
  return hn::BitCast(hn::Repartition<T, hn::DFromV<V>>(), v);
}

// Units of T from the low or high half of each block, taken from a and b in turn.
template <class T, class V>
HWY_INLINE V zip_low(V a, V b) {
  const hn::DFromV<V> d;
  return hn::BitCast(d, hn::InterleaveLower(hn::Repartition<T, decltype(d)>(), as<T>(a), as<T>(b)));
}

template <class T, class V>
HWY_INLINE V zip_high(V a, V b) {
  const hn::DFromV<V> d;
  return hn::BitCast(d, hn::InterleaveUpper(hn::Repartition<T, decltype(d)>(), as<T>(a), as<T>(b)));
}

// Interleaves vector i with vector i + 4. Three rounds of it transpose eight units of T.
template <class T, class V>
HWY_INLINE void riffle(V (&v)[8]) {
  const V old[8] = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
#pragma GCC unroll 4
  for (size_t i = 0; i < 4; ++i) {
    v[2 * i] = zip_low<T>(old[i], old[i + 4]);
    v[2 * i + 1] = zip_high<T>(old[i], old[i + 4]);
  }
}

// For int16 lanes: a[2i] * b[2i] + a[2i + 1] * b[2i + 1], as int32.
template <class V>
HWY_INLINE auto dot_pairs(V a, V b) {
  const hn::Repartition<int32_t, hn::DFromV<V>> d;
  auto second = hn::Zero(d);
  const auto first = hn::ReorderWidenMulAccumulate(d, a, b, hn::Zero(d), second);
  return hn::RearrangeToOddPlusEven(first, second);
}

// Two int16 values in every int32 lane, to be dot_pairs' second argument.
template <class D>
HWY_INLINE auto set_pair(D /*d16*/, int even, int odd) {
  const auto bits = static_cast<uint16_t>(even) | static_cast<uint32_t>(odd) << 16;
  return as<int16_t>(hn::Set(hn::Repartition<uint32_t, D>(), bits));
}

#if STOKER_SIMD_X86

#undef STOKER_X86_OP
#if HWY_TARGET <= HWY_AVX3
#define STOKER_X86_OP(name, Result)             \
  if constexpr (sizeof(a) == 64)                \
    return Result{_mm512_##name(a.raw, b.raw)}; \
  else                                          \
    return Result { _mm256_##name(a.raw, b.raw) }
#elif HWY_TARGET == HWY_AVX2
#define STOKER_X86_OP(name, Result) \
  return Result { _mm256_##name(a.raw, b.raw) }
#else
#define STOKER_X86_OP(name, Result) \
  return Result { _mm_##name(a.raw, b.raw) }
#endif

// Keeps GCC from moving the work behind `v` to where `v` is used, which makes it spill registers.
template <class V>
HWY_INLINE void compute_now(V& v) {
  asm("" : "+v"(v.raw));
}

// Each block holds a's int16 lanes, then b's, clamped to uint8.
template <class V>
HWY_INLINE auto pack_bytes(V a, V b) {
  STOKER_X86_OP(packus_epi16, decltype(as<uint8_t>(a)));
}

// Each block holds a's int32 lanes, then b's, clamped to int16.
template <class V>
HWY_INLINE auto pack_words(V a, V b) {
  STOKER_X86_OP(packs_epi32, decltype(as<int16_t>(a)));
}

// dot_pairs for bytes, unsigned in a and signed in b, as int16 that saturate.
template <class V>
HWY_INLINE auto dot_byte_pairs(V a, V b) {
  STOKER_X86_OP(maddubs_epi16, decltype(as<int16_t>(a)));
}

#else

template <class T, class V>
HWY_INLINE auto pack(V a, V b) {
  const hn::Full64<T> half;
  return hn::Combine(hn::Full128<T>(), hn::DemoteTo(half, b), hn::DemoteTo(half, a));
}

template <class V>
HWY_INLINE auto pack_bytes(V a, V b) {
  return pack<uint8_t>(a, b);
}

template <class V>
HWY_INLINE auto pack_words(V a, V b) {
  return pack<int16_t>(a, b);
}

#endif

// A vector of bytes whose block i comes from `from + i * stride`.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const uint8_t* from, size_t stride) {
  constexpr size_t kBlocks = hn::MaxLanes(D()) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// Stores a vector of bytes in pieces of at most kPiece, piece i at `to + i * stride`.
template <size_t kPiece, class V>
HWY_INLINE void store_pieces(V v, uint8_t* to, size_t stride) {
  using D = hn::DFromV<V>;
  constexpr size_t kPieces = hn::MaxLanes(D()) / kPiece;
  if constexpr (kPieces <= 1) {
    hn::StoreU(v, D(), to);
  } else {
    const hn::Half<D> half;
    store_pieces<kPiece>(hn::LowerHalf(half, v), to, stride);
    store_pieces<kPiece>(hn::UpperHalf(half, v), to + kPieces / 2 * stride, stride);
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

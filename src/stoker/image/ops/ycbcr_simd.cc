#include "stoker/image/ops/ycbcr.h"
#include "stoker/image/source.h"
#include "stoker/math/simd_config.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/ycbcr_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// The even and the odd rows of a column, after the vertical filter, times four.
struct RowPairs {
  Vector<uint16_t, 32> even;
  Vector<uint16_t, 32> odd;
};

template <class V>
HWY_INLINE V thrice(V v) {
  return hn::Add(hn::Add(v, v), v);
}

template <int kStepY>
HWY_INLINE RowPairs filter_vertically(const uint8_t* column, size_t pair) {
  const Tag<uint16_t, 32> d;
  if constexpr (kStepY == 2) {
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto near = thrice(hn::PromoteTo(d, hn::LoadU(bytes, column + pair)));
    return {hn::Add(near, hn::PromoteTo(d, hn::LoadU(bytes, column + pair - 1))),
            hn::Add(near, hn::PromoteTo(d, hn::LoadU(bytes, column + pair + 1)))};
  } else {
    const auto both = as<uint16_t>(hn::LoadU(Tag<uint8_t, 32>(), column + 2 * pair));
    return {hn::ShiftLeft<2>(hn::And(both, hn::Set(d, 255))),
            hn::ShiftLeft<2>(hn::ShiftRight<8>(both))};
  }
}

// Divides by 2 ^ kBits, and puts the rows back in order.
template <int kBits>
HWY_INLINE void store_rows(const RowPairs& sums, uint8_t* to) {
  const Tag<uint16_t, 32> d;
  const auto odd = hn::And(hn::ShiftLeft<8 - kBits>(sums.odd), hn::Set(d, 0xff00));
  hn::StoreU(as<uint8_t>(hn::Or(hn::ShiftRight<kBits>(sums.even), odd)), Tag<uint8_t, 32>(), to);
}

template <int kStepY>
HWY_INLINE void widen(ConstLines chroma, const Upsampling how, size_t pair, uint8_t* out) {
  // libjpeg rounds left and right pixels in opposite directions.
  const Tag<uint16_t, 32> d;
  const auto left_bias = hn::Set(d, kStepY == 2 ? 8 : 4);
  const auto right_bias = hn::Set(d, kStepY == 2 ? 7 : 8);
  RowPairs left = filter_vertically<kStepY>(chroma[std::max(how.first - 1, how.leftmost)], pair);
  RowPairs here = filter_vertically<kStepY>(chroma[how.first], pair);
  for (int x = how.first; x < how.first + how.count; ++x, out += 2 * kBandRows) {
    const RowPairs right = filter_vertically<kStepY>(chroma[std::min(x + 1, how.rightmost)], pair);
    const RowPairs near = {thrice(here.even), thrice(here.odd)};
    store_rows<4>({hn::Add(hn::Add(near.even, left.even), left_bias),
                   hn::Add(hn::Add(near.odd, left.odd), left_bias)},
                  out);
    store_rows<4>({hn::Add(hn::Add(near.even, right.even), right_bias),
                   hn::Add(hn::Add(near.odd, right.odd), right_bias)},
                  out + kBandRows);
    left = here;
    here = right;
  }
}

HWY_INLINE void heighten(ConstLines chroma, const Upsampling how, size_t pair, uint8_t* out) {
  const Tag<uint16_t, 32> d;
  for (int x = how.first; x < how.first + how.count; ++x, out += kBandRows) {
    const RowPairs here = filter_vertically<2>(chroma[x], pair);
    store_rows<2>({hn::Add(here.even, hn::Set(d, 1)), hn::Add(here.odd, hn::Set(d, 2))}, out);
  }
}

void upsample(ConstLines chroma, const Upsampling& how, uint8_t* columns) {
  for (size_t pair = 0; pair < kBandRows / 2; pair += hn::Lanes(Tag<uint16_t, 32>())) {
    if (how.step_x == 1) {
      heighten(chroma, how, pair, columns + 2 * pair);
    } else if (how.step_y == 1) {
      widen<1>(chroma, how, pair, columns + 2 * pair);
    } else {
      widen<2>(chroma, how, pair, columns + 2 * pair);
    }
  }
}

struct Rgb {
  Vector<int16_t> red;
  Vector<int16_t> green;
  Vector<int16_t> blue;
};

// libjpeg adds (91881 cr), (-22554 cb - 46802 cr) and (116130 cb) to luma, each rounded at 16 bits.
// The 15-bit factors for red and blue give the same for all 256 inputs.
HWY_INLINE Rgb convert(Vector<int16_t> y, Vector<int16_t> cb, Vector<int16_t> cr) {
  const Tag<int16_t> d;
  cb = hn::Sub(cb, hn::Set(d, 128));
  cr = hn::Sub(cr, hn::Set(d, 128));
  const auto weights = set_pair(d, -22554 / 2, -46802 / 2);
  const auto half = hn::Set(Tag<int32_t>(), 1 << 14);
  const auto low = hn::Add(dot_pairs(zip_low<int16_t>(cb, cr), weights), half);
  const auto high = hn::Add(dot_pairs(zip_high<int16_t>(cb, cr), weights), half);
  return {hn::Add(hn::Add(y, cr), hn::MulFixedPoint15(cr, hn::Set(d, 13172))),
          hn::Add(y, pack_words(hn::ShiftRight<15>(low), hn::ShiftRight<15>(high))),
          hn::Add(y, hn::MulFixedPoint15(hn::Add(cb, cb), hn::Set(d, 29033)))};
}

void ycbcr_to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int columns,
                  uint8_t* band) {
  const Tag<uint8_t> d;
  const auto zero = hn::Zero(d);
  constexpr size_t kColumn = size_t{3} * kBandRows;
  for (size_t i = 0; i < static_cast<size_t>(columns) * kBandRows; i += kVectorBytes) {
    const Vector<uint8_t> in[3] = {hn::LoadU(d, y + i), hn::LoadU(d, cb + i), hn::LoadU(d, cr + i)};
    const Rgb low = convert(as<int16_t>(zip_low<uint8_t>(in[0], zero)),
                            as<int16_t>(zip_low<uint8_t>(in[1], zero)),
                            as<int16_t>(zip_low<uint8_t>(in[2], zero)));
    const Rgb high = convert(as<int16_t>(zip_high<uint8_t>(in[0], zero)),
                             as<int16_t>(zip_high<uint8_t>(in[1], zero)),
                             as<int16_t>(zip_high<uint8_t>(in[2], zero)));
    uint8_t* out =
        band + (kVectorBytes < kBandRows ? i / kBandRows * kColumn + i % kBandRows : 3 * i);
    store_pieces<kBandRows>(pack_bytes(low.red, high.red), out, kColumn);
    store_pieces<kBandRows>(pack_bytes(low.green, high.green), out + kBandRows, kColumn);
    store_pieces<kBandRows>(pack_bytes(low.blue, high.blue), out + 2 * kBandRows, kColumn);
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(upsample);
HWY_EXPORT(ycbcr_to_rgb);

void upsample(ConstLines chroma, const Upsampling& how, uint8_t* columns) {
  STOKER_DISPATCH(upsample)(chroma, how, columns);
}

void ycbcr_to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int columns,
                  uint8_t* band) {
  STOKER_DISPATCH(ycbcr_to_rgb)(y, cb, cr, columns, band);
}

}  // namespace stoker
#endif

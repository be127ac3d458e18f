#include "stoker/image/simd_config.h"
#include "stoker/image/warp_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/warp_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/pixel_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using Doubles = Tag<double>;
using HalfInts = hn::Half<Ints>;

// A double for each of kPixelLanes pixels.
struct Reals {
  Vector<double> low;
  Vector<double> high;
};

HWY_INLINE Reals operator+(Reals a, Reals b) { return {a.low + b.low, a.high + b.high}; }
HWY_INLINE Reals operator-(Reals a, Reals b) { return {a.low - b.low, a.high - b.high}; }
HWY_INLINE Reals operator*(Reals a, Reals b) { return {a.low * b.low, a.high * b.high}; }

HWY_INLINE Reals reals(Reals v) { return v; }
HWY_INLINE Reals reals(double v) { return {hn::Set(Doubles(), v), hn::Set(Doubles(), v)}; }
HWY_INLINE Reals reals(Vector<int32_t> v) {
  return {hn::PromoteTo(Doubles(), hn::LowerHalf(HalfInts(), v)),
          hn::PromoteTo(Doubles(), hn::UpperHalf(HalfInts(), v))};
}

HWY_INLINE Vector<int32_t> truncated(Reals v) {
  return hn::Combine(Ints(), hn::DemoteTo(HalfInts(), v.high), hn::DemoteTo(HalfInts(), v.low));
}

// Where points lie along one axis: after which pixel of the source, and how far after it.
struct Position {
  Vector<int32_t> pixel;
  Reals fraction;
};

HWY_INLINE Position position_of(const LinearMap& map, Reals x, double y) {
  const Reals place = reals(map.by_x) * x + reals(map.by_y * y) + reals(map.offset) - reals(0.5);
  const Reals whole = {hn::Floor(place.low), hn::Floor(place.high)};
  return {truncated(whole), place - whole};
}

// Interpolates 1, 2 or 4 values. Sums of bytes are exact, so they may be integers.
template <size_t kTaps, class V>
HWY_INLINE auto mix(const V (&v)[kTaps], Reals t) {
  if constexpr (kTaps == 1) {
    return v[0];
  } else if constexpr (kTaps == 2) {
    return reals(v[0]) + reals(v[1] - v[0]) * t;
  } else {
    const V drop = v[0] - v[1];
    const Reals square = reals(drop + drop + v[2] - v[3]);
    const Reals cube = reals(v[3] - (drop + v[2]));
    return reals(v[1]) + t * (reals(v[2] - v[0]) + t * (square + t * cube));
  }
}

template <size_t kTaps>
HWY_INLINE auto mix_across(const uint8_t* plane, Vector<int32_t> offsets, Reals fraction) {
  const Ints d;
  const auto words = hn::GatherOffset(d, reinterpret_cast<const int32_t*>(plane), offsets);
  Vector<int32_t> values[kTaps];
  for (size_t i = 0; i < kTaps; ++i) {
    values[i] = hn::And(hn::ShiftRightSame(words, 8 * i), hn::Set(d, 255));
  }
  return mix(values, fraction);
}

template <size_t kAcross, size_t kDown>
void interpolate_with(const Image& padded, const AffineMap map, WarpRow row, Image& result) {
  const Ints d;
  const auto stride = static_cast<int>(padded.row_stride());
  const uint8_t* first = padded.row(0, kWarpMargin - kDown / 4) + kWarpMargin - kAcross / 4;
  uint8_t* out = result.row(0, row.y);
  const size_t from_plane = padded.plane_stride();
  const size_t to_plane = result.plane_stride();
  const int channels = padded.channels();
  for (int x = row.begin / kPixelLanes * kPixelLanes; x < row.end; x += kPixelLanes) {
    const auto columns =
        hn::Clamp(hn::Iota(d, 0) + hn::Set(d, x), hn::Set(d, row.begin), hn::Set(d, row.end - 1));
    const Reals centres = reals(columns) + reals(0.5);
    const Position across = position_of(map.x, centres, row.y + 0.5);
    const Position down = position_of(map.y, centres, row.y + 0.5);
    const auto offsets = down.pixel * hn::Set(d, stride) + across.pixel;
    for (int c = 0; c < channels; ++c) {
      decltype(mix_across<kAcross>(first, offsets, centres)) lines[kDown];
#pragma GCC unroll 4
      for (size_t i = 0; i < kDown; ++i) {
        lines[i] =
            mix_across<kAcross>(first + c * from_plane + i * stride, offsets, across.fraction);
      }
      store_pixels(truncated(mix(lines, down.fraction)), out + c * to_plane + x);
    }
  }
}

// A shear leaves one coordinate on the centres of pixels, where other taps weigh nothing.
template <size_t kTaps>
void interpolate_with(const Image& padded, const AffineMap& map, WarpRow row, Image& result) {
  if (map.y.by_x == 0 && map.y.by_y == 1 && map.y.offset == 0) {
    interpolate_with<kTaps, 1>(padded, map, row, result);
  } else if (map.x.by_x == 1 && map.x.by_y == 0 && map.x.offset == 0) {
    interpolate_with<1, kTaps>(padded, map, row, result);
  } else {
    interpolate_with<kTaps, kTaps>(padded, map, row, result);
  }
}

void interpolate_row(const Image& padded, const Warp& how, WarpRow row, Image& result) {
  if (row.begin == row.end) return;
  if (how.filter == Filter::kBilinear) {
    interpolate_with<2>(padded, how.map, row, result);
  } else {
    interpolate_with<4>(padded, how.map, row, result);
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(interpolate_row);

void interpolate_row(const Image& padded, const Warp& how, WarpRow row, Image& result) {
  STOKER_DISPATCH(interpolate_row)(padded, how, row, result);
}

}  // namespace stoker
#endif

#include "stoker/image/ops/interpolate.h"
#include "stoker/math/simd_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/error.h"
#include "stoker/image/ops/shuffle.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/interpolate_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/pixel_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using Doubles = Tag<double>;
using HalfInts = hn::Half<Ints>;

// A double for each of kPixelLanes pixels.
struct Reals {
  // GCC compiles an implicit constructor without the target's instructions.
  HWY_INLINE Reals() {}
  HWY_INLINE Reals(Vector<double> first, Vector<double> second) : low(first), high(second) {}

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

// Pixels that go through each phase together. Short loops let the CPU overlap their turns.
constexpr int kRun = 64;

HWY_INLINE Reals load_reals(const double* from) {
  return {hn::Load(Doubles(), from), hn::Load(Doubles(), from + kPixelLanes / 2)};
}

// After which pixel points lie along one axis. Stores how far after it.
HWY_INLINE Vector<int32_t> locate(const LinearMap& map, Reals x, double y, double* fractions) {
  const Reals place = reals(map.by_x) * x + reals(map.by_y * y) + reals(map.offset) - reals(0.5);
  const Reals whole = {hn::Floor(place.low), hn::Floor(place.high)};
  hn::Store(place.low - whole.low, Doubles(), fractions);
  hn::Store(place.high - whole.high, Doubles(), fractions + kPixelLanes / 2);
  return truncated(whole);
}

// Block i comes from `base + offsets[4 * i]`.
template <class D>
HWY_INLINE hn::Vec<D> gather_blocks(D d, const uint8_t* base, const int32_t* offsets) {
  if constexpr (hn::MaxLanes(D()) == 16) {
    return hn::LoadU(d, base + offsets[0]);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, gather_blocks(half, base, offsets + hn::MaxLanes(D()) / 8),
                       gather_blocks(half, base, offsets));
  }
}

// taps[i] gets the pixel i places after each offset. This beats the CPUs' own gathers.
template <size_t kTaps>
HWY_INLINE void gather(const uint8_t* base, const int32_t* offsets, int32_t (&taps)[kTaps][kRun],
                       int x) {
  Vector<int32_t> v[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    v[i] = as<int32_t>(gather_blocks(Tag<uint8_t>(), base, offsets + x + i));
  const Vector<int32_t> pairs[2][2] = {
      {zip_low<int32_t>(v[0], v[1]), zip_low<int32_t>(v[2], v[3])},
      {zip_high<int32_t>(v[0], v[1]), zip_high<int32_t>(v[2], v[3])}};
#pragma GCC unroll 4
  for (size_t i = 0; i < kTaps; ++i) {
    const auto& [a, b] = pairs[i / 2];
    hn::Store(i % 2 == 0 ? zip_low<int64_t>(a, b) : zip_high<int64_t>(a, b), Ints(), taps[i] + x);
  }
}

// Interpolates 1, 2 or 4 values. Sums of bytes are exact, so they may be integers.
template <size_t kTaps, class V>
HWY_INLINE auto mix(const V (&v)[kTaps], [[maybe_unused]] const double* fractions) {
  if constexpr (kTaps == 1) {
    return v[0];
  } else if constexpr (kTaps == 2) {
    return reals(v[0]) + reals(v[1] - v[0]) * load_reals(fractions);
  } else {
    const Reals t = load_reals(fractions);
    const V drop = v[0] - v[1];
    const Reals square = reals(drop + drop + v[2] - v[3]);
    const Reals cube = reals(v[3] - (drop + v[2]));
    return reals(v[1]) + t * (reals(v[2] - v[0]) + t * (square + t * cube));
  }
}

template <size_t kAcross, size_t kDown>
struct Run {
  int count;
  alignas(64) double across[kRun];
  alignas(64) double down[kRun];
  alignas(64) int32_t taps[kDown][kAcross][kRun];
};

template <int kChannel, size_t kTaps>
HWY_INLINE auto mix_across(const int32_t (&taps)[kTaps][kRun], int x, const double* fractions) {
  const Ints d;
  Vector<int32_t> values[kTaps];
#pragma GCC unroll 4
  for (size_t i = 0; i < kTaps; ++i) {
    values[i] = hn::And(hn::ShiftRight<8 * kChannel>(hn::Load(d, taps[i] + x)), hn::Set(d, 255));
  }
  return mix(values, fractions);
}

template <int kChannel, size_t kAcross, size_t kDown>
HWY_INLINE void mix_channel(const Run<kAcross, kDown>& run, uint8_t* HWY_RESTRICT out) {
  decltype(mix_across<0>(run.taps[0], 0, run.across)) lines[kRun / kPixelLanes][kDown];
  for (size_t i = 0; i < kDown; ++i) {
    for (int x = 0, n = 0; x < run.count; x += kPixelLanes, ++n) {
      lines[n][i] = mix_across<kChannel>(run.taps[i], x, run.across + x);
    }
  }
  for (int x = 0, n = 0; x < run.count; x += kPixelLanes, ++n) {
    store_pixels(truncated(mix(lines[n], run.down + x)), out + x);
  }
}

template <size_t kAcross, size_t kDown>
void interpolate_with(ConstLines source, const AffineMap map, WarpRow row, Image& result) {
  const Ints d;
  Run<kAcross, kDown> run;
  alignas(64) int32_t offsets[kRun];
  for (int first = row.begin / kPixelLanes * kPixelLanes; first < row.end; first += kRun) {
    run.count = std::min(row.end - first, kRun);
    for (int x = 0; x < run.count; x += kPixelLanes) {
      const auto columns = hn::Clamp(hn::Iota(d, 0) + hn::Set(d, first + x), hn::Set(d, row.begin),
                                     hn::Set(d, row.end - 1));
      const Reals centres = reals(columns) + reals(0.5);
      const auto column =
          kAcross == 1 ? columns : locate(map.x, centres, row.y + 0.5, run.across + x);
      const auto line =
          kDown == 1 ? hn::Set(d, row.y) : locate(map.y, centres, row.y + 0.5, run.down + x);
      hn::Store(line * hn::Set(d, source.stride) + hn::ShiftLeft<2>(column), d, offsets + x);
    }
    for (int i = 0; i < int{kDown}; ++i) {
      const uint8_t* base = source[i - int{kDown / 4}] - kAcross / 4 * sizeof(int32_t);
      for (int x = 0; x < run.count; x += kPixelLanes) gather(base, offsets, run.taps[i], x);
    }
    mix_channel<0>(run, result.row(0, row.y) + first);
    if (result.channels() == 3) {
      mix_channel<1>(run, result.row(1, row.y) + first);
      mix_channel<2>(run, result.row(2, row.y) + first);
    }
  }
}

// A shear leaves one coordinate on the centres of pixels, where other taps weigh nothing.
template <size_t kTaps>
void interpolate_with(ConstLines source, const AffineMap& map, WarpRow row, Image& result) {
  if (map.y.by_x == 0 && map.y.by_y == 1 && map.y.offset == 0) {
    interpolate_with<kTaps, 1>(source, map, row, result);
  } else if (map.x.by_x == 1 && map.x.by_y == 0 && map.x.offset == 0) {
    interpolate_with<1, kTaps>(source, map, row, result);
  } else {
    interpolate_with<kTaps, kTaps>(source, map, row, result);
  }
}

void interpolate_row(ConstLines source, const Warp& how, WarpRow row, Image& result) {
  if (how.filter == Filter::kBilinear) {
    interpolate_with<2>(source, how.map, row, result);
  } else {
    interpolate_with<4>(source, how.map, row, result);
  }
}

// Writes up to a vector's pixels more.
void join_row(const uint8_t* row, size_t plane_stride, int width, uint8_t* pixels) {
  const Tag<uint8_t, 32> d;
  for (int x = 0; x < width; x += hn::Lanes(d)) {
    hn::StoreInterleaved4(hn::Load(d, row + x), hn::Load(d, row + plane_stride + x),
                          hn::Load(d, row + 2 * plane_stride + x), hn::Zero(d), d, pixels + 4 * x);
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(interpolate_row);
HWY_EXPORT(join_row);

Interpolator::Interpolator(const Image& image) {
  constexpr int kMargin = 2;
  constexpr int kPixelBytes = 4;
  const auto [width, height] = image.size();
  const int64_t stride = (int64_t{width} + 2 * kMargin) * kPixelBytes;
  const int64_t bytes = stride * (height + 2 * kMargin) + Image::kRowAlignment * kPixelBytes;
  if (bytes > INT32_MAX) {
    throw UsageError(fmt::format(
        "An image of {} by {} is too large to rotate or shear. Resize it first.", width, height));
  }
  thread_local Bytes buffer;
  buffer.reset(bytes);
  const Lines rows = {buffer.data() + kMargin * (stride + kPixelBytes), stride};
  const auto join = STOKER_DISPATCH(join_row);
  for (int y = -kMargin; y < height + kMargin; ++y) {
    join(image.row(0, std::clamp(y, 0, height - 1)),
         image.channels() == 1 ? 0 : image.plane_stride(), width, rows[y]);
    uint8_t* last = rows[y] + (width - 1) * kPixelBytes;
    for (int i = 1; i <= kMargin; ++i) {
      std::memcpy(rows[y] - i * kPixelBytes, rows[y], kPixelBytes);
      std::memcpy(last + i * kPixelBytes, last, kPixelBytes);
    }
  }
  origin_ = rows.first;
  stride_ = static_cast<int>(stride);
}

void Interpolator::write(const Warp& how, WarpRow row, Image& result) const {
  if (row.begin < row.end) STOKER_DISPATCH(interpolate_row)({origin_, stride_}, how, row, result);
}

}  // namespace stoker
#endif

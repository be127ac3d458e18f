#include "stoker/image/ops/box_blur.h"
#include "stoker/math/simd_config.h"

#include <algorithm>
#include <cmath>

#include "stoker/image/ops/shuffle.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/box_blur_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// A vector of pixels as two of 16-bit lanes, in the order that pack_bytes() undoes.
struct WidePixels {
  Vector<int16_t> low;
  Vector<int16_t> high;
};

HWY_INLINE WidePixels load_wide(const uint8_t* pixels) {
  const Tag<uint8_t> d;
  const auto bytes = hn::Load(d, pixels);
  return {as<int16_t>(zip_low<uint8_t>(bytes, hn::Zero(d))),
          as<int16_t>(zip_high<uint8_t>(bytes, hn::Zero(d)))};
}

// Blurs a strip of columns that is one vector wide. The weights are split into halves of 12 bits,
// so that 16-bit products are exact.
HWY_INLINE void blur_strip(ConstLines from, int rows, BlurBox box, Lines to) {
  const Tag<int16_t> d;
  const auto upper = set_pair(d, box.inner >> 12, box.fringe >> 12);
  const auto lower = set_pair(d, box.inner & 0xfff, box.fringe & 0xfff);
  const auto weigh = [&](Vector<int16_t> pairs) HWY_ATTR {
    const auto sum = dot_pairs(pairs, upper) + hn::ShiftRight<12>(dot_pairs(pairs, lower));
    return hn::ShiftRight<12>(sum + hn::Set(Tag<int32_t>(), 1 << 11));
  };
  const auto mean = [&](Vector<int16_t> inner, Vector<int16_t> fringe) HWY_ATTR {
    return pack_words(weigh(zip_low<int16_t>(inner, fringe)),
                      weigh(zip_high<int16_t>(inner, fringe)));
  };
  const auto row = [&](int y) HWY_ATTR { return load_wide(from[std::clamp(y, 0, rows - 1)]); };

  WidePixels sum = {hn::Zero(d), hn::Zero(d)};
  for (int y = -box.reach - 1; y < box.reach; ++y) {
    sum = {sum.low + row(y).low, sum.high + row(y).high};
  }
  WidePixels below = row(box.reach);
  for (int y = 0; y < rows; ++y) {
    const WidePixels above = row(y - box.reach - 1);
    sum = {sum.low + below.low - above.low, sum.high + below.high - above.high};
    below = row(y + box.reach + 1);
    hn::Store(
        pack_bytes(mean(sum.low, above.low + below.low), mean(sum.high, above.high + below.high)),
        Tag<uint8_t>(), to[y]);
  }
}

// Takes each strip through all passes while it is in the first cache.
void blur_columns(const Image& image, BlurBox box, int passes, Image& result) {
  const size_t strip_bytes = kVectorBytes * image.height();
  Bytes strips(2 * strip_bytes);
  for (int c = 0; c < image.channels(); ++c) {
    for (int x = 0; x < image.width(); x += kVectorBytes) {
      ConstLines from = {image.row(c, 0) + x, image.row_stride()};
      for (int left = passes - 1; left >= 0; --left) {
        const Lines to = left == 0 ? Lines(result.row(c, 0) + x, result.row_stride())
                                   : Lines(strips.data() + left % 2 * strip_bytes, kVectorBytes);
        blur_strip(from, image.height(), box, to);
        from = {to.first, to.stride};
      }
    }
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(blur_columns);

// Pillow computes the weights in floats, and each rounding decides pixels.
std::optional<BlurBox> BlurBox::of_radius(float radius) {
  constexpr float kLargest = 63;  // The sum of a box's pixels fits 15 bits.
  constexpr int32_t kOne = 1 << 24;
  if (!std::isfinite(radius) || radius < 0 || radius > kLargest) return std::nullopt;
  const auto reach = static_cast<int>(radius);
  const auto inner = static_cast<int32_t>(static_cast<float>(kOne) / (radius * 2 + 1));
  const int32_t rest = kOne - (2 * reach + 1) * inner;
  return rest < 0 ? std::nullopt : std::optional(BlurBox{reach, inner, rest / 2});
}

// The extended box of Gwosdek, Grewenig, Bruhn and Weickert (2011).
std::optional<BlurBox> BlurBox::of_deviation(float deviation, int passes) {
  const float variance = deviation * deviation / static_cast<float>(passes);
  const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1));
  const auto whole = static_cast<float>(std::floor((length - 1.0) / 2));
  const float above = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
  const float below = 6 * (variance - (whole + 1) * (whole + 1));
  return deviation < 0 ? std::nullopt : of_radius(whole + above / below);
}

Image blur_columns(const Image& image, BlurBox box, int passes) {
  Image result(image.size(), image.channels());
  STOKER_DISPATCH(blur_columns)(image, box, passes, result);
  return result;
}

}  // namespace stoker
#endif

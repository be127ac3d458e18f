#include "stoker/image/ops/blur.h"
#include "stoker/math/simd_config.h"

#include <cstdlib>
#include <span>
#include <vector>

#include "stoker/math/portable_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/blur_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/pixel_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// Weights by distance from the centre.
using HalfKernel = std::span<const float>;

// Sums in flight at once. They span no more than a row's alignment.
constexpr int kSums = 4;
constexpr int kStep = kSums * kPixelLanes;

HWY_INLINE void blur_down(const Image& image, int channel, int y, HalfKernel weights, float* out) {
  const Floats d;
  const int last = image.height() - 1;
  const int width = image.width();
  const ptrdiff_t stride = image.row_stride();
  for (int x = 0; x < width; x += kStep) {
    const uint8_t* top = image.row(channel, 0) + x;
    Vector<float> sums[kSums];
    for (int i = 0; i < kSums; ++i) {
      sums[i] = load_floats(top + y * stride + i * kPixelLanes) * hn::Set(d, weights[0]);
    }
    for (int distance = 1; distance < std::ssize(weights); ++distance) {
      const uint8_t* above = top + std::abs(y - distance) * stride;
      const uint8_t* below = top + (last - std::abs(last - y - distance)) * stride;
      for (int i = 0; i < kSums; ++i) {
        const auto pair = load_ints(above + i * kPixelLanes) + load_ints(below + i * kPixelLanes);
        sums[i] = sums[i] + hn::ConvertTo(d, pair) * hn::Set(d, weights[distance]);
      }
    }
    for (int i = 0; i < kSums; ++i) hn::StoreU(sums[i], d, out + x + i * kPixelLanes);
  }
}

HWY_INLINE void blur_across(const float* row, int width, HalfKernel weights, uint8_t* out) {
  const Floats d;
  for (int x = 0; x < width; x += kStep) {
    Vector<float> sums[kSums];
    for (int i = 0; i < kSums; ++i) {
      sums[i] = hn::LoadU(d, row + x + i * kPixelLanes) * hn::Set(d, weights[0]);
    }
    for (int distance = 1; distance < std::ssize(weights); ++distance) {
      for (int i = 0; i < kSums; ++i) {
        const float* centre = row + x + i * kPixelLanes;
        const auto pair = hn::LoadU(d, centre - distance) + hn::LoadU(d, centre + distance);
        sums[i] = sums[i] + pair * hn::Set(d, weights[distance]);
      }
    }
    for (int i = 0; i < kSums; ++i)
      store_pixels(hn::NearestInt(sums[i]), out + x + i * kPixelLanes);
  }
}

void blur(const Image& image, HalfKernel across, HalfKernel down, Image& result) {
  std::vector<float> line(image.row_stride() + 2 * across.size());
  float* first = line.data() + across.size();
  float* last = first + image.width() - 1;
  for (int c = 0; c < image.channels(); ++c) {
    for (int y = 0; y < image.height(); ++y) {
      blur_down(image, c, y, down, first);
      for (ptrdiff_t distance = 1; distance < std::ssize(across); ++distance) {
        first[-distance] = first[distance];
        last[distance] = last[-distance];
      }
      blur_across(first, image.width(), across, result.row(c, y));
    }
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {
namespace {

// Beyond five sigmas lies less than a thousandth of a level.
std::vector<float> half_kernel(int side, double sigma) {
  std::vector<float> weights;
  double sum = -1;
  for (int distance = 0; distance <= side / 2 && distance <= 5 * sigma; ++distance) {
    const double sigmas = distance / sigma;
    weights.push_back(static_cast<float>(portable_exp(-0.5 * sigmas * sigmas)));
    sum += 2.0 * weights.back();
  }
  for (float& weight : weights) weight = static_cast<float>(weight / sum);
  return weights;
}

}  // namespace

HWY_EXPORT(blur);

Image gaussian_blur(const Image& image, Size kernel, double sigma) {
  Image result(image.size(), image.channels());
  STOKER_DISPATCH(blur)
  (image, half_kernel(kernel.width, sigma), half_kernel(kernel.height, sigma), result);
  return result;
}

}  // namespace stoker
#endif

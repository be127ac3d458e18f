#include "stoker/image/ops/floats.h"
#include "stoker/math/simd_config.h"

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/floats_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

constexpr size_t kValueLanes = kVectorBytes / sizeof(float);

HWY_INLINE bool starts_vector(const float* values) {
  return reinterpret_cast<uintptr_t>(values) % kVectorBytes == 0;
}

HWY_INLINE void put_values(Vector<float> values, float* to, bool streams) {
  if (streams) {
    hn::Stream(values, Tag<float>(), to);
  } else {
    hn::StoreU(values, Tag<float>(), to);
  }
}

void normalize_floats(std::span<const float> values, std::array<float, 3> mean,
                      std::array<float, 3> deviation, float* out, bool bypass_cache) {
  const Tag<float> d;
  const bool streams = bypass_cache && starts_vector(out);
  std::array<float, 3 * kValueLanes> means{};
  std::array<float, 3 * kValueLanes> deviations{};
  for (size_t i = 0; i < means.size(); ++i) {
    means[i] = mean[i % 3];
    deviations[i] = deviation[i % 3];
  }
  size_t done = 0;
  for (; done + means.size() <= values.size(); done += means.size()) {
#pragma GCC unroll 3
    for (size_t i = 0; i < means.size(); i += kValueLanes) {
      const auto centred = hn::LoadU(d, values.data() + done + i) - hn::LoadU(d, means.data() + i);
      put_values(centred / hn::LoadU(d, deviations.data() + i), out + done + i, streams);
    }
  }
  for (; done < values.size(); ++done) {
    out[done] = (values[done] - mean[done % 3]) / deviation[done % 3];
  }
  if (streams) hwy::FlushStream();
}

void split_floats(std::span<const float> pixels, float* planes, bool bypass_cache) {
  const size_t count = pixels.size() / 3;
  const bool streams = bypass_cache && starts_vector(planes) && starts_vector(planes + count);
  size_t done = 0;
  for (; done + kValueLanes <= count; done += kValueLanes) {
    Vector<float> v[3];
    hn::LoadInterleaved3(Tag<float>(), pixels.data() + 3 * done, v[0], v[1], v[2]);
#pragma GCC unroll 3
    for (size_t c = 0; c < 3; ++c) put_values(v[c], planes + c * count + done, streams);
  }
  for (; done < count; ++done) {
    for (size_t c = 0; c < 3; ++c) planes[c * count + done] = pixels[3 * done + c];
  }
  if (streams) hwy::FlushStream();
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(normalize_floats);
HWY_EXPORT(split_floats);

void normalize_floats(std::span<const float> values, std::array<float, 3> mean,
                      std::array<float, 3> deviation, float* out, bool bypass_cache) {
  STOKER_DISPATCH(normalize_floats)(values, mean, deviation, out, bypass_cache);
}

void split_floats(std::span<const float> pixels, float* planes, bool bypass_cache) {
  STOKER_DISPATCH(split_floats)(pixels, planes, bypass_cache);
}

}  // namespace stoker
#endif

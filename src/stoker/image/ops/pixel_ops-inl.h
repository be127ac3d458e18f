// Pixels as 32-bit lanes. Included once for each target.
#if defined(STOKER_PIXEL_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_PIXEL_OPS_INL_H
#undef STOKER_PIXEL_OPS_INL_H
#else
#define STOKER_PIXEL_OPS_INL_H
#endif

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using Ints = Tag<int32_t>;
using Floats = Tag<float>;

constexpr int kPixelLanes = hn::MaxLanes(Ints());

HWY_INLINE Vector<int32_t> load_ints(const uint8_t* pixels) {
  return hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<uint8_t, Ints>(), pixels));
}

HWY_INLINE Vector<float> load_floats(const uint8_t* pixels) {
  return hn::ConvertTo(Floats(), load_ints(pixels));
}

// Clamps to bytes.
HWY_INLINE void store_pixels(Vector<int32_t> values, uint8_t* pixels) {
  const hn::Rebind<uint8_t, Ints> d;
  hn::StoreU(hn::DemoteTo(d, values), d, pixels);
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

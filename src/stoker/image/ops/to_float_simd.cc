#include "stoker/image/ops/to_float.h"
#include "stoker/math/simd_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/to_float_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using Floats = Vector<float>;
constexpr size_t kFloatLanes = kVectorBytes / sizeof(float);

// The value of each lane of the vector that starts `phase` vectors into a line.
template <size_t kPhases>
HWY_INLINE Floats spread(const std::array<float, 3>& values, int channel, size_t phase) {
  const Tag<float> d;
  if constexpr (kPhases == 1) {
    return hn::Set(d, values[channel]);
  } else {
    float lanes[kFloatLanes];
#pragma GCC unroll 16
    for (size_t i = 0; i < kFloatLanes; ++i) lanes[i] = values[(phase * kFloatLanes + i) % 3];
    return hn::LoadU(d, lanes);
  }
}

template <DType kDType>
HWY_INLINE auto narrow(Floats values) {
  if constexpr (kDType == DType::kFloat32) {
    return as<uint8_t>(values);
  } else if constexpr (kDType == DType::kFloat16) {
    return as<uint8_t>(hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), values));
  } else {
    const Tag<uint32_t> d;
    const auto bits = as<uint32_t>(values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(d, 0x7fff)));
    return as<uint8_t>(hn::DemoteTo(hn::Rebind<uint16_t, Tag<float>>(), as<int32_t>(rounded)));
  }
}

template <DType kDType, size_t kPhases, bool kStream>
HWY_NOINLINE size_t convert_lines(const FloatFormula& formula, const FloatConversion job) {
  const Tag<float> d;
  const Floats scale_high = hn::Set(d, formula.scale_high);
  const Floats scale_low = hn::Set(d, formula.scale_low);
  Floats shift[kPhases];
  Floats high[kPhases];
  Floats low[kPhases];
#pragma GCC unroll 3
  for (size_t phase = 0; phase < kPhases; ++phase) {
    shift[phase] = spread<kPhases>(formula.shift, job.channel, phase);
    high[phase] = spread<kPhases>(formula.factor_high, job.channel, phase);
    low[phase] = spread<kPhases>(formula.factor_low, job.channel, phase);
  }

  const size_t count = job.values - job.values % (kPhases * kFloatLanes);
  for (int line = 0; line < job.lines; ++line) {
    const uint8_t* from = job.from[line];
    uint8_t* to = job.to[line];
#pragma GCC unroll 2
    for (const uint8_t* end = from + count; from != end;) {
#pragma GCC unroll 3
      for (size_t phase = 0; phase < kPhases; ++phase, from += kFloatLanes) {
        const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Tag<float>>(), from);
        const Floats pixel = hn::ConvertTo(d, hn::PromoteTo(Tag<int32_t>(), bytes));
        const Floats scaled = hn::MulAdd(pixel, scale_high, hn::Mul(pixel, scale_low));
        const Floats centred = hn::Sub(scaled, shift[phase]);
        const auto out =
            narrow<kDType>(hn::MulAdd(centred, high[phase], hn::Mul(centred, low[phase])));
        using Out = hn::DFromV<std::remove_const_t<decltype(out)>>;
        if constexpr (kStream && hn::MaxLanes(Out()) >= 16) {
          hn::Stream(out, Out(), to);
        } else {
          hn::StoreU(out, Out(), to);
        }
        to += hn::MaxLanes(Out());
      }
    }
  }
  return count;
}

template <DType kDType>
size_t convert_to(const FloatFormula& formula, const FloatConversion& job) {
  if (job.channel < 0) {
    return job.bypass_cache ? convert_lines<kDType, 3, true>(formula, job)
                            : convert_lines<kDType, 3, false>(formula, job);
  }
  return job.bypass_cache ? convert_lines<kDType, 1, true>(formula, job)
                          : convert_lines<kDType, 1, false>(formula, job);
}

size_t to_float(const FloatFormula& formula, const FloatConversion& job) {
  if (job.dtype == DType::kFloat32) return convert_to<DType::kFloat32>(formula, job);
  if (job.dtype == DType::kFloat16) return convert_to<DType::kFloat16>(formula, job);
  return convert_to<DType::kBFloat16>(formula, job);
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(to_float);

size_t to_float(const FloatFormula& formula, const FloatConversion& job) {
  return STOKER_DISPATCH(to_float)(formula, job);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace stoker
#endif

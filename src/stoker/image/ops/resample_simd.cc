#include "stoker/image/ops/resample.h"
#include "stoker/math/simd_config.h"

#include <cstring>

#include "stoker/base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/resample_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// The terms of one output line.
struct Terms {
  const int32_t* first;
  const int32_t* end;
  uintptr_t origin;  // where input 0 would be
  size_t stride;

  HWY_INLINE const uint8_t* line(const int32_t* term, size_t side) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const uint8_t*>(origin + static_cast<uint32_t>(term[side]) * stride);
  }
};

// Stores sum(d, offset) for each vector of a line.
template <class Sum>
HWY_INLINE void fill_line(const Sum& sum, size_t bytes, uint8_t* out) {
  const Tag<uint8_t> d;
  size_t offset = 0;
  for (; offset + kVectorBytes <= bytes; offset += kVectorBytes) {
    hn::StoreU(sum(d, offset), d, out + offset);
  }
  if constexpr (kVectorBytes > kResampleBytes) {
    const Tag<uint8_t, kResampleBytes> rest;
    if (offset < bytes) hn::StoreU(sum(rest, offset), rest, out + offset);
  }
}

struct CopySum {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    return hn::LoadU(d, line + offset);
  }

  const uint8_t* line;
};

struct WholeSum {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    const hn::Repartition<int32_t, D> wide;
    const auto zero = hn::Zero(d);
    const auto half = hn::Set(wide, 1 << (kWeightBits - 1));
    hn::Vec<decltype(wide)> sums[4] = {half, half, half, half};
    for (const int32_t* term = terms.first; term != terms.end; term += 4) {
#pragma GCC unroll 2
      for (size_t side = 0; side < 2; ++side) {
        const auto weight = hn::Set(wide, term[2 + side]);
        const auto pixels = hn::LoadU(d, terms.line(term, side) + offset);
        const auto low = zip_low<uint8_t>(pixels, zero);
        const auto high = zip_high<uint8_t>(pixels, zero);
        sums[0] = hn::Add(sums[0], hn::Mul(as<int32_t>(zip_low<uint16_t>(low, zero)), weight));
        sums[1] = hn::Add(sums[1], hn::Mul(as<int32_t>(zip_high<uint16_t>(low, zero)), weight));
        sums[2] = hn::Add(sums[2], hn::Mul(as<int32_t>(zip_low<uint16_t>(high, zero)), weight));
        sums[3] = hn::Add(sums[3], hn::Mul(as<int32_t>(zip_high<uint16_t>(high, zero)), weight));
      }
    }
    for (auto& sum : sums) sum = hn::ShiftRight<kWeightBits>(sum);
    return pack_bytes(pack_words(sums[0], sums[1]), pack_words(sums[2], sums[3]));
  }

  Terms terms;
};

#if STOKER_SIMD_X86

// Each digit's sum over half a vector of pixels.
template <int kForm, class D>
class DigitSums {
 public:
  static constexpr Radix kRadix = kRadixes[kForm];
  static constexpr int kDigits = kRadix.low_digits + 1;
  using V = hn::Vec<D>;
  using Words = hn::Vec<hn::Repartition<int16_t, D>>;

  static HWY_INLINE void load_digits(const int32_t* term, V (&digits)[kDigits]) {
#pragma GCC unroll 8
    for (int place = 0; place < kDigits; ++place) {
      digits[place] = as<uint8_t>(hn::Set(hn::Repartition<int32_t, D>(), term[2 + place]));
    }
  }

  // `pairs` has the pixels of a term's two inputs in turn.
  template <bool kFirst>
  HWY_INLINE void add(V pairs, const V (&digits)[kDigits]) {
#pragma GCC unroll 8
    for (int place = 0; place < kDigits; ++place) {
      const Words product = place == kDigits - 1 && kRadix.unsigned_top
                                ? dot_byte_pairs(digits[place], hn::Xor(pairs, hn::Set(D(), 128)))
                                : dot_byte_pairs(pairs, digits[place]);
      sums_[place] = kFirst ? product : hn::Add(sums_[place], product);
      compute_now(sums_[place]);
    }
  }

  HWY_INLINE Words pixels() const {
    const hn::Repartition<int16_t, D> d;
    Words total = sums_[0];
#pragma GCC unroll 8
    for (int place = 1; place < kDigits; ++place) {
      total = hn::Add(hn::ShiftRightSame(total, kRadix.bits[place - 1]), sums_[place]);
    }
    if constexpr (kRadix.unsigned_top) {
      // Rounds, and gives back the 128 taken from each pixel, times top digits that sum to 256.
      total = hn::Add(total, hn::Set(d, static_cast<int16_t>(128 + 128 * 256)));
      total = as<int16_t>(hn::ShiftRight<8>(as<uint16_t>(total)));
    } else {
      total = hn::ShiftRight<6>(hn::Add(total, hn::Set(d, 32)));
    }
    compute_now(total);
    return total;
  }

 private:
  Words sums_[kDigits];
};

// For so few terms that their lines and digits stay in registers.
template <int kForm, size_t kTerms>
class ShortSum {
 public:
  HWY_INLINE explicit ShortSum(const Terms& terms) {
#pragma GCC unroll 2
    for (size_t i = 0; i < kTerms; ++i) {
      const int32_t* term = terms.first + i * Weights::words_a_term(kForm);
      lines_[i][0] = terms.line(term, 0);
      lines_[i][1] = terms.line(term, 1);
      Full::load_digits(term, digits_[i]);
    }
  }

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    hn::Vec<D> low[kTerms];
    hn::Vec<D> high[kTerms];
#pragma GCC unroll 2
    for (size_t i = 0; i < kTerms; ++i) {
      const auto a = hn::LoadU(d, lines_[i][0] + offset);
      const auto b = hn::LoadU(d, lines_[i][1] + offset);
      low[i] = zip_low<uint8_t>(a, b);
      high[i] = zip_high<uint8_t>(a, b);
    }
    const auto first = half<D>(low);
    return pack_bytes(first, half<D>(high));
  }

 private:
  using Full = DigitSums<kForm, Tag<uint8_t>>;

  template <class D>
  HWY_INLINE auto half(const hn::Vec<D> (&pairs)[kTerms]) const {
    hn::Vec<D> digits[kTerms][Full::kDigits];
#pragma GCC unroll 16
    for (size_t i = 0; i < kTerms * Full::kDigits; ++i) {
      const Vector<uint8_t> digit = digits_[i / Full::kDigits][i % Full::kDigits];
      if constexpr (hn::MaxLanes(D()) == kVectorBytes) {
        digits[i / Full::kDigits][i % Full::kDigits] = digit;
      } else {
        digits[i / Full::kDigits][i % Full::kDigits] = hn::LowerHalf(D(), digit);
      }
    }
    DigitSums<kForm, D> sums;
    sums.template add<true>(pairs[0], digits[0]);
    if constexpr (kTerms == 2) sums.template add<false>(pairs[1], digits[1]);
    return sums.pixels();
  }

  const uint8_t* lines_[kTerms][2];
  Vector<uint8_t> digits_[kTerms][Full::kDigits];
};

template <int kForm>
struct LongSum {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    DigitSums<kForm, D> halves[2];
    const int32_t* term = terms.first;
    add<true>(d, term, offset, halves);
    while ((term += Weights::words_a_term(kForm)) != terms.end) add<false>(d, term, offset, halves);
    return pack_bytes(halves[0].pixels(), halves[1].pixels());
  }

  template <bool kFirst, class D>
  HWY_INLINE void add(D d, const int32_t* term, size_t offset,
                      DigitSums<kForm, D> (&halves)[2]) const {
    hn::Vec<D> digits[DigitSums<kForm, D>::kDigits];
    DigitSums<kForm, D>::load_digits(term, digits);
    const auto a = hn::LoadU(d, terms.line(term, 0) + offset);
    const auto b = hn::LoadU(d, terms.line(term, 1) + offset);
    halves[0].template add<kFirst>(zip_low<uint8_t>(a, b), digits);
    halves[1].template add<kFirst>(zip_high<uint8_t>(a, b), digits);
  }

  Terms terms;
};

#endif

// kLineBytes is the lines' length and their stride, or 0 to take both from the job.
template <int kForm, size_t kLineBytes>
HWY_NOINLINE void resample_lines(const Weights& weights, const Resampling job) {
  const size_t bytes = kLineBytes != 0 ? kLineBytes : job.line_bytes;
  const size_t stride = kLineBytes != 0 ? kLineBytes : job.inputs.stride;
  const uintptr_t origin = reinterpret_cast<uintptr_t>(job.inputs.first) - job.first_input * stride;
  const int32_t* words = weights.terms.data();
  const uint32_t* starts = weights.starts.data();
  for (int i = 0; i < job.output_count; ++i) {
    const int output = job.first_output + i;
    if constexpr (kForm == Weights::kCopy) {
      const CopySum sum = {job.inputs[weights.spans[output].first - job.first_input]};
      fill_line(sum, bytes, job.outputs[i]);
    } else {
      const Terms terms = {words + starts[output], words + starts[output + 1], origin, stride};
      if constexpr (kForm == Weights::kWhole) {
        fill_line(WholeSum{terms}, bytes, job.outputs[i]);
#if STOKER_SIMD_X86
      } else if (terms.end == terms.first + Weights::words_a_term(kForm)) {
        fill_line(ShortSum<kForm, 1>(terms), bytes, job.outputs[i]);
      } else if (terms.end == terms.first + 2 * Weights::words_a_term(kForm)) {
        fill_line(ShortSum<kForm, 2>(terms), bytes, job.outputs[i]);
      } else {
        fill_line(LongSum<kForm>{terms}, bytes, job.outputs[i]);
#endif
      }
    }
  }
}

template <int kForm>
void resample_as(const Weights& weights, const Resampling& job) {
  // The columns of a colour band are so short that knowing their length pays.
  constexpr size_t kColumn = 3 * kResampleBytes;
  if (job.line_bytes == kColumn && job.inputs.stride == kColumn) {
    resample_lines<kForm, kColumn>(weights, job);
  } else {
    resample_lines<kForm, 0>(weights, job);
  }
}

void resample(const Weights& weights, const Resampling& job) {
  switch (weights.form) {
#if STOKER_SIMD_X86
    case 0:
      return resample_as<0>(weights, job);
    case 1:
      return resample_as<1>(weights, job);
    case 2:
      return resample_as<2>(weights, job);
    case 3:
      return resample_as<3>(weights, job);
#endif
    case Weights::kWhole:
      return resample_as<Weights::kWhole>(weights, job);
    case Weights::kCopy:
      return resample_as<Weights::kCopy>(weights, job);
    default:
      throw InternalError("the SIMD target changed in the middle of an image");
  }
}

bool resample_takes_digits() { return STOKER_SIMD_X86; }

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(resample);
HWY_EXPORT(resample_takes_digits);

void resample(const Weights& weights, const Resampling& job) {
  STOKER_DISPATCH(resample)(weights, job);
}

bool resample_takes_digits() { return STOKER_DISPATCH(resample_takes_digits)(); }

}  // namespace stoker
#endif

#include "stoker/image/resample.h"
#include "stoker/image/simd_config.h"

#include <cstring>

#include "stoker/base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/resample_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// The terms of one output line.
struct Terms {
  const int32_t* first;
  const int32_t* end;
  ConstLines inputs;
  int first_input;

  HWY_INLINE const uint8_t* line(const int32_t* term, size_t side) const {
    return inputs[term[side] - first_input];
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

// Each digit's sum over the low and the high halves of a vector of pixels.
template <int kForm, class D>
class DigitSums {
 public:
  static constexpr Radix kRadix = kRadixes[kForm];
  static constexpr int kTop = kRadix.low_digits;
  using V = hn::Vec<D>;

  template <bool kFirst>
  HWY_INLINE void add(V a, V b, const int32_t* digits) {
    const V pairs[2] = {zip_low<uint8_t>(a, b), zip_high<uint8_t>(a, b)};
#pragma GCC unroll 8
    for (int place = 0; place <= kTop; ++place) {
      const V digit = as<uint8_t>(hn::Set(hn::Repartition<int32_t, D>(), digits[place]));
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Words product = place == kTop && kRadix.unsigned_top
                                  ? dot_byte_pairs(digit, hn::Xor(pairs[half], hn::Set(D(), 128)))
                                  : dot_byte_pairs(pairs[half], digit);
        sums_[half][place] = kFirst ? product : hn::Add(sums_[half][place], product);
      }
    }
  }

  HWY_INLINE V pixels() const { return pack_bytes(carry(sums_[0]), carry(sums_[1])); }

 private:
  using Words = hn::Vec<hn::Repartition<int16_t, D>>;

  static HWY_INLINE Words carry(const Words (&sums)[kTop + 1]) {
    const hn::Repartition<int16_t, D> d;
    Words total = sums[0];
#pragma GCC unroll 8
    for (int place = 0; place < kTop; ++place) {
      total = hn::Add(hn::ShiftRightSame(total, kRadix.bits[place]), sums[place + 1]);
    }
    if constexpr (kRadix.unsigned_top) {
      // Rounds, and gives back the 128 taken from each pixel, times top digits that sum to 256.
      const auto whole = hn::Add(total, hn::Set(d, static_cast<int16_t>(128 + 128 * 256)));
      return as<int16_t>(hn::ShiftRight<8>(as<uint16_t>(whole)));
    } else {
      return hn::ShiftRight<6>(hn::Add(total, hn::Set(d, 32)));
    }
  }

  Words sums_[2][kTop + 1];
};

// For so few terms that their lines and digits stay in registers.
template <int kForm, size_t kTerms>
struct ShortSum {
  static constexpr size_t kWords = Weights::words_a_term(kForm);

  HWY_INLINE explicit ShortSum(const Terms& terms) {
#pragma GCC unroll 2
    for (size_t i = 0; i < kTerms; ++i) {
      const int32_t* term = terms.first + i * kWords;
      lines[i][0] = terms.line(term, 0);
      lines[i][1] = terms.line(term, 1);
#pragma GCC unroll 8
      for (size_t place = 0; place < kWords - 2; ++place) digits[i][place] = term[2 + place];
    }
  }

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    DigitSums<kForm, D> sums;
    sums.template add<true>(hn::LoadU(d, lines[0][0] + offset), hn::LoadU(d, lines[0][1] + offset),
                            digits[0]);
    if constexpr (kTerms == 2) {
      sums.template add<false>(hn::LoadU(d, lines[1][0] + offset),
                               hn::LoadU(d, lines[1][1] + offset), digits[1]);
    }
    return sums.pixels();
  }

  const uint8_t* lines[kTerms][2];
  int32_t digits[kTerms][kWords - 2];
};

template <int kForm>
struct LongSum {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, size_t offset) const {
    DigitSums<kForm, D> sums;
    const int32_t* term = terms.first;
    sums.template add<true>(hn::LoadU(d, terms.line(term, 0) + offset),
                            hn::LoadU(d, terms.line(term, 1) + offset), term + 2);
    while ((term += Weights::words_a_term(kForm)) != terms.end) {
      sums.template add<false>(hn::LoadU(d, terms.line(term, 0) + offset),
                               hn::LoadU(d, terms.line(term, 1) + offset), term + 2);
    }
    return sums.pixels();
  }

  Terms terms;
};

#endif

template <int kForm>
HWY_NOINLINE void resample_as(const Weights& weights, const Resampling job) {
  const int32_t* words = weights.terms.data();
  const uint32_t* starts = weights.starts.data();
  for (int i = 0; i < job.output_count; ++i) {
    const int output = job.first_output + i;
    if constexpr (kForm == Weights::kCopy) {
      const CopySum sum = {job.inputs[weights.spans[output].first - job.first_input]};
      fill_line(sum, job.line_bytes, job.outputs[i]);
    } else {
      const Terms terms = {words + starts[output], words + starts[output + 1], job.inputs,
                           job.first_input};
      if constexpr (kForm == Weights::kWhole) {
        fill_line(WholeSum{terms}, job.line_bytes, job.outputs[i]);
#if STOKER_SIMD_X86
      } else if (terms.end == terms.first + Weights::words_a_term(kForm)) {
        fill_line(ShortSum<kForm, 1>(terms), job.line_bytes, job.outputs[i]);
      } else if (terms.end == terms.first + 2 * Weights::words_a_term(kForm)) {
        fill_line(ShortSum<kForm, 2>(terms), job.line_bytes, job.outputs[i]);
      } else {
        fill_line(LongSum<kForm>{terms}, job.line_bytes, job.outputs[i]);
#endif
      }
    }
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

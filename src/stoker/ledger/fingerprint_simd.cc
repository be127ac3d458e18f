#include "stoker/base/simd_config.h"
#include "stoker/ledger/fingerprint_kernel.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/ledger/fingerprint_simd.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stoker::ledger::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Few targets multiply 64-bit lanes. A word times its key's high half counts only modulo 2^32, so
// three narrow products do.
uint64_t weighted_sum(const uint8_t* data, size_t size, const BlockKeys& keys) {
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 2048;  // the CPU's own prefetcher stops at each page
  const hn::CappedTag<uint32_t, kLine / sizeof(uint32_t)> d32;
  const hn::Repartition<uint64_t, decltype(d32)> d64;
  const hn::Repartition<uint8_t, decltype(d32)> d8;
  const auto odd = [&](auto v) {
    return hn::BitCast(d32, hn::ShiftRight<32>(hn::BitCast(d64, v)));
  };

  auto low_sums = hn::Zero(d64);
  auto high_sums = hn::Zero(d32);
  size_t at = 0;
  for (; at + kLine <= size; at += kLine) {
    hwy::Prefetch(data + at + kAhead);
#pragma GCC unroll 4
    for (size_t part = 0; part < kLine; part += hn::MaxLanes(d8)) {
      const auto words = hn::BitCast(d32, hn::LoadU(d8, data + at + part));
      const auto low = hn::Load(d32, &keys.low[(at + part) / 4]);
      const auto high = hn::Load(d32, &keys.high[(at + part) / 4]);
      const auto products = hn::Add(hn::MulEven(words, low), hn::MulEven(odd(words), odd(low)));
      low_sums = hn::Add(low_sums, products);
      high_sums = hn::Add(high_sums, hn::Mul(words, high));
    }
  }
  uint64_t sum = hn::GetLane(hn::SumOfLanes(d64, low_sums)) +
                 (uint64_t{hn::GetLane(hn::SumOfLanes(d32, high_sums))} << 32);
  for (; at < size; at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, data + at, std::min<size_t>(4, size - at));
    sum += word * (uint64_t{keys.high[at / 4]} << 32 | keys.low[at / 4]);
  }
  return sum;
}

}  // namespace stoker::ledger::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::ledger {

HWY_EXPORT(weighted_sum);

uint64_t weighted_sum(const uint8_t* data, size_t size, const BlockKeys& keys) {
  return STOKER_DISPATCH(weighted_sum)(data, size, keys);
}

}  // namespace stoker::ledger
#endif

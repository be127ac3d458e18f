#include "stoker/ledger/fingerprint_kernel.h"
#include "stoker/math/simd_config.h"

#include <algorithm>
#include <array>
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

template <class T>
void pick_thirds_of(const T* data, const uint8_t* ahead, T* block) {
  const hn::CappedTag<T, 64 / sizeof(T)> d;
  for (size_t at = 0; at < kBlockBytes / sizeof(T); at += hn::Lanes(d)) {
    hwy::Prefetch(ahead + at * sizeof(T));
    hn::Vec<decltype(d)> first;
    hn::Vec<decltype(d)> second;
    hn::Vec<decltype(d)> third;
    hn::LoadInterleaved3(d, data + 3 * at, first, second, third);
    hn::StoreU(first, d, block + at);
  }
}

// The wanted words of three vectors lie in distinct lanes, so two blends and a permutation do.
void pick_third_words(const uint32_t* data, const uint8_t* ahead, uint32_t* block) {
  const hn::CappedTag<uint32_t, 16> d;
  const size_t lanes = hn::Lanes(d);
  std::array<uint32_t, 16> sources{};
  std::array<uint32_t, 16> places{};
  for (size_t i = 0; i < lanes; ++i) {
    places[i] = 3 * i % lanes;
    sources[places[i]] = 3 * i / lanes;
  }
  const auto from_second = hn::Eq(hn::LoadU(d, sources.data()), hn::Set(d, 1));
  const auto from_third = hn::Eq(hn::LoadU(d, sources.data()), hn::Set(d, 2));
  const auto order = hn::SetTableIndices(d, places.data());
  for (size_t at = 0; at < kBlockWords; at += lanes, data += 3 * lanes) {
    hwy::Prefetch(ahead + at * sizeof(uint32_t));
    auto words = hn::IfThenElse(from_second, hn::LoadU(d, data + lanes), hn::LoadU(d, data));
    words = hn::IfThenElse(from_third, hn::LoadU(d, data + 2 * lanes), words);
    hn::StoreU(hn::TableLookupLanes(words, order), d, block + at);
  }
}

void pick_thirds(const uint8_t* data, size_t width, const uint8_t* ahead, uint8_t* block) {
  if (width == 1) {
    pick_thirds_of(data, ahead, block);
  } else if (width == 2) {
    pick_thirds_of(reinterpret_cast<const uint16_t*>(data), ahead,
                   reinterpret_cast<uint16_t*>(block));
  } else {
    pick_third_words(reinterpret_cast<const uint32_t*>(data), ahead,
                     reinterpret_cast<uint32_t*>(block));
  }
}

// In squares of 4, of which the last in each direction may overlap the one before.
void turn_words(const uint32_t* data, size_t rows, size_t columns, size_t pitch, uint32_t* turned) {
  const hn::Full128<uint32_t> d;
  const hn::Full128<uint64_t> wide;
  for (size_t top = 0; top < rows; top += 4) {
    const size_t row = std::min(top, rows - 4);
    for (size_t left = 0; left < columns; left += 4) {
      const size_t column = std::min(left, columns - 4);
      const uint32_t* from = data + row * pitch + column;
      hwy::Prefetch(from + (rows + left / 4 % 4) * pitch);
      const auto line = [&](size_t i) { return hn::LoadU(d, from + i * pitch); };
      const auto put = [&](size_t i, auto upper, auto lower) {
        const auto a = hn::BitCast(wide, upper);
        const auto b = hn::BitCast(wide, lower);
        uint32_t* to = turned + (column + i) * rows + row;
        hn::StoreU(hn::BitCast(d, hn::InterleaveLower(wide, a, b)), d, to);
        hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(wide, a, b)), d, to + rows);
      };
      const auto a = line(0);
      const auto b = line(1);
      const auto c = line(2);
      const auto e = line(3);
      put(0, hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e));
      put(2, hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e));
    }
  }
}

}  // namespace stoker::ledger::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::ledger {

HWY_EXPORT(weighted_sum);
HWY_EXPORT(pick_thirds);
HWY_EXPORT(turn_words);

uint64_t weighted_sum(const uint8_t* data, size_t size, const BlockKeys& keys) {
  return STOKER_DISPATCH(weighted_sum)(data, size, keys);
}

void pick_thirds(const uint8_t* data, size_t width, const uint8_t* ahead, uint8_t* block) {
  STOKER_DISPATCH(pick_thirds)(data, width, ahead, block);
}

void turn_words(const uint32_t* data, size_t rows, size_t columns, size_t pitch, uint32_t* turned) {
  STOKER_DISPATCH(turn_words)(data, rows, columns, pitch, turned);
}

}  // namespace stoker::ledger
#endif

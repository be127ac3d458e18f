#include "stoker/image/ops/shuffle.h"
#include "stoker/math/simd_config.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/shuffle_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/simd_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

using Bytes32 = Tag<uint8_t, 32>;
using Bytes16 = Tag<uint8_t, 16>;

// Leaves 8 bytes of each of two columns in each block.
HWY_INLINE void transpose_eight(ConstLines from, hn::Vec<Bytes32> (&v)[8]) {
#pragma GCC unroll 8
  for (ptrdiff_t i = 0; i < 8; ++i) v[i] = load_blocks(Bytes32(), from[i], 16 * from.stride);
  riffle<uint8_t>(v);
  riffle<uint8_t>(v);
  riffle<uint8_t>(v);
}

void transpose(ConstLines from, size_t lines, size_t bytes, Lines to) {
  const Bytes32 d;
  for (size_t byte = 0; byte < bytes; byte += 16) {
    for (size_t line = 0; line < lines; line += hn::Lanes(d)) {
      hn::Vec<Bytes32> first[8];
      hn::Vec<Bytes32> second[8];
      transpose_eight({from[line] + byte, from.stride}, first);
      transpose_eight({from[line + 8] + byte, from.stride}, second);
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) {
        hn::StoreU(zip_low<uint64_t>(first[i], second[i]), d, to[byte + 2 * i] + line);
        hn::StoreU(zip_high<uint64_t>(first[i], second[i]), d, to[byte + 2 * i + 1] + line);
      }
    }
  }
}

template <size_t kStep>
HWY_INLINE void split_row(const uint8_t* pixels, size_t width, uint8_t* row, size_t plane_stride) {
  const Bytes32 d;
  size_t x = 0;
  for (; x + hn::Lanes(d) <= width; x += hn::Lanes(d)) {
    hn::Vec<Bytes32> v[4];
    if constexpr (kStep == 3) {
      hn::LoadInterleaved3(d, pixels + 3 * x, v[0], v[1], v[2]);
    } else {
      hn::LoadInterleaved4(d, pixels + 4 * x, v[0], v[1], v[2], v[3]);
    }
    for (size_t c = 0; c < 3; ++c) hn::StoreU(v[c], d, row + c * plane_stride + x);
  }
  for (; x < width; ++x) {
    for (size_t c = 0; c < 3; ++c) row[c * plane_stride + x] = pixels[kStep * x + c];
  }
}

void split_channels(const uint8_t* pixels, int step, Size size, Lines plane, size_t plane_stride) {
  const auto width = static_cast<size_t>(size.width);
  const ConstLines rows = {pixels, width * step};
  for (int y = 0; y < size.height; ++y) {
    if (step == 1) {
      std::memcpy(plane[y], rows[y], width);
    } else if (step == 3) {
      split_row<3>(rows[y], width, plane[y], plane_stride);
    } else {
      split_row<4>(rows[y], width, plane[y], plane_stride);
    }
  }
}

void join_channels(const uint8_t* row, ptrdiff_t plane_stride, size_t width, uint8_t* pixels) {
  const Bytes32 d;
  size_t x = 0;
  for (; x + hn::Lanes(d) <= width; x += hn::Lanes(d)) {
    hn::StoreInterleaved3(hn::LoadU(d, row + x), hn::LoadU(d, row + plane_stride + x),
                          hn::LoadU(d, row + 2 * plane_stride + x), d, pixels + 3 * x);
  }
  for (; x < width; ++x) {
    for (int c = 0; c < 3; ++c) pixels[3 * x + c] = (row + c * plane_stride)[x];
  }
}

void mirror(ConstLines from, Size size, Lines to) {
  const Bytes16 d;
  const auto backwards = hn::Sub(hn::Set(d, 15), hn::Iota(d, 0));
  for (int y = 0; y < size.height; ++y) {
    int x = 0;
    for (; x + 16 <= size.width; x += 16) {
      const auto last = hn::LoadU(d, from[y] + size.width - 16 - x);
      hn::StoreU(hn::TableLookupBytes(last, backwards), d, to[y] + x);
    }
    for (; x < size.width; ++x) to[y][x] = from[y][size.width - 1 - x];
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(transpose);
HWY_EXPORT(split_channels);
HWY_EXPORT(join_channels);
HWY_EXPORT(mirror);

void transpose(ConstLines from, size_t lines, size_t bytes, Lines to) {
  STOKER_DISPATCH(transpose)(from, lines, bytes, to);
}

void split_channels(const uint8_t* pixels, int step, Size size, Lines plane, size_t plane_stride) {
  STOKER_DISPATCH(split_channels)(pixels, step, size, plane, plane_stride);
}

void join_channels(const uint8_t* row, ptrdiff_t plane_stride, size_t width, uint8_t* pixels) {
  STOKER_DISPATCH(join_channels)(row, plane_stride, width, pixels);
}

void mirror(ConstLines from, Size size, Lines to) { STOKER_DISPATCH(mirror)(from, size, to); }

}  // namespace stoker
#endif

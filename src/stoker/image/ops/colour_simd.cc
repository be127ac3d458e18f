#include "stoker/image/ops/colour.h"
#include "stoker/math/simd_config.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stoker/image/ops/colour_simd.cc"
#include <hwy/foreach_target.h>

#include "stoker/image/ops/pixel_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::HWY_NAMESPACE {

// Looks in kEntries of a table, 16 at a time, and chooses among the results by the high bits.
template <int kEntries>
HWY_INLINE Vector<uint8_t> entries_of(const uint8_t* table, Vector<uint8_t> values,
                                      Vector<uint8_t> low_bits) {
  const Tag<uint8_t> d;
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(d, table), low_bits);
  } else {
    constexpr int kHalf = kEntries / 2;
    return hn::IfThenElse(hn::TestBit(values, hn::Set(d, kHalf)),
                          entries_of<kHalf>(table + kHalf, values, low_bits),
                          entries_of<kHalf>(table, values, low_bits));
  }
}

void look_up(Image& image, int channel, const ByteTable& table) {
  const Tag<uint8_t> d;
  alignas(16) const ByteTable aligned = table;
  const auto [width, height] = image.size();
  for (int y = 0; y < height; ++y) {
    uint8_t* row = image.row(channel, y);
    for (int x = 0; x < width; x += kVectorBytes) {
      const auto values = hn::Load(d, row + x);
      hn::Store(entries_of<256>(aligned.data(), values, hn::And(values, hn::Set(d, 15))), d,
                row + x);
    }
  }
}

void make_grey(const Image& image, Image& grey) {
  const Ints d;
  const size_t plane = image.plane_stride();
  const auto [width, height] = image.size();
  for (int y = 0; y < height; ++y) {
    const uint8_t* from = image.row(0, y);
    uint8_t* to = grey.row(0, y);
    for (int x = 0; x < width; x += kPixelLanes) {
      const auto sum = load_ints(from + x) * hn::Set(d, 19595) +
                       load_ints(from + plane + x) * hn::Set(d, 38470) +
                       load_ints(from + 2 * plane + x) * hn::Set(d, 7471);
      store_pixels(hn::ShiftRight<16>(sum + hn::Set(d, 0x8000)), to + x);
    }
  }
}

void blend(const Image& base, Image& image, float factor) {
  const auto factors = hn::Set(Floats(), factor);
  const auto [width, height] = image.size();
  for (int c = 0; c < image.channels(); ++c) {
    for (int y = 0; y < height; ++y) {
      const uint8_t* from = base.row(c % base.channels(), y);
      uint8_t* row = image.row(c, y);
      for (int x = 0; x < width; x += kPixelLanes) {
        const auto start = load_floats(from + x);
        const auto mixed = start + factors * (load_floats(row + x) - start);
        store_pixels(hn::ConvertTo(Ints(), mixed), row + x);
      }
    }
  }
}

// The centre weighs 5 and each neighbour 1. A sum over 13 is never near a half, so integers round
// as Pillow's floats do. Spills into the row below `to`.
void smooth_row(const uint8_t* from, ptrdiff_t stride, int width, uint8_t* to) {
  const Tag<int16_t> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  for (int x = 1; x < width - 1; x += hn::Lanes(d)) {
    auto sum = hn::ShiftLeft<2>(hn::PromoteTo(d, hn::LoadU(bytes, from + x))) + hn::Set(d, 6);
    for (const uint8_t* row : {from - stride, from, from + stride}) {
      for (int i = -1; i <= 1; ++i) sum = sum + hn::PromoteTo(d, hn::LoadU(bytes, row + x + i));
    }
    hn::StoreU(hn::DemoteTo(bytes, hn::MulHigh(sum, hn::Set(d, 65536 / 13 + 1))), bytes, to + x);
  }
  to[0] = from[0];
  to[width - 1] = from[width - 1];
}

// Rounds the exact product down, where the float product might round up to a whole number.
HWY_INLINE Vector<float> times_255(Vector<float> fraction) {
  const Floats d;
  const auto whole = hn::Floor(fraction * hn::Set(d, 255));
  return whole - hn::IfThenElseZero(fraction * hn::Set(d, 256) - whole < fraction, hn::Set(d, 1));
}

// Pillow mixes floats and doubles. The floats of the next two functions give the same bytes for
// each of the 2^24 colours. Between them, hue and saturation are fractions of 1.
using Hsv = Vector<float>[3];

HWY_INLINE void load_hsv(const uint8_t* pixels, size_t plane, Hsv& hsv) {
  const Floats d;
  const auto one = hn::Set(d, 1);
  const auto red = load_floats(pixels);
  const auto green = load_floats(pixels + plane);
  const auto blue = load_floats(pixels + 2 * plane);
  const auto most = hn::Max(red, hn::Max(green, blue));
  const auto least = hn::Min(red, hn::Min(green, blue));
  const auto middle = red + green + blue - most - least;

  // In sixths of a turn, the hue lies within 1 of the largest channel's.
  const auto is_red = red == most;
  const auto is_green = green == most;
  const auto primary =
      hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, hn::Set(d, 2), hn::Set(d, 4)));
  const auto side = hn::CopySignToAbs(
      one, hn::IfThenElse(is_red, green - blue, hn::IfThenElse(is_green, blue - red, red - green)));
  const auto sixths = (primary + side) - side * ((most - middle) / hn::Max(most - least, one));
  const auto turns = sixths / hn::Set(d, 6) + hn::IfThenElseZero(sixths < hn::Zero(d), one);
  hsv[0] = turns;
  hsv[1] = (most - least) / hn::Max(most, one);
  hsv[2] = most;
}

// The hue and the saturation are whole numbers up to 255.
HWY_INLINE void store_rgb(Vector<int32_t> hue, Vector<float> saturation, Vector<float> most,
                          uint8_t* pixels, size_t plane) {
  const Floats d;
  // A channel keeps the value within 85 of its own place on a circle of 510, and fades over 85
  // more.
  const auto place = hn::ConvertTo(d, hue + hue);
#pragma GCC unroll 3
  for (size_t c = 0; c < 3; ++c) {
    const auto from_opposite = hn::Abs(hn::Abs(place - hn::Set(d, 170.F * c)) - hn::Set(d, 255));
    const auto fade = hn::Clamp(hn::Set(d, 170) - from_opposite, hn::Zero(d), hn::Set(d, 85));
    const auto value = most * (hn::Set(d, 85 * 255) - saturation * fade);
    store_pixels(hn::NearestInt(value * hn::Set(d, 1.F / (85 * 255))), pixels + c * plane);
  }
}

// Calls `finish` with the HSV of each vector of pixels, and the place of its first channel.
template <class Finish>
HWY_INLINE void for_each_hsv(Image& image, const Finish& finish) {
  constexpr int kRun = 32;  // Two short loops let the CPU overlap their turns.
  const size_t plane = image.plane_stride();
  const auto [width, height] = image.size();
  for (int y = 0; y < height; ++y) {
    for (int first = 0; first < width; first += kRun * kPixelLanes) {
      uint8_t* pixels = image.row(0, y) + first;
      const int count = std::min(divide_up(width - first, kPixelLanes), kRun);
      Hsv run[kRun];
      for (int i = 0; i < count; ++i) load_hsv(pixels + i * kPixelLanes, plane, run[i]);
      for (int i = 0; i < count; ++i) finish(run[i], pixels + i * kPixelLanes);
    }
  }
}

void shift_hue(Image& image, uint8_t shift) {
  const size_t plane = image.plane_stride();
  for_each_hsv(image, [=](const Hsv& hsv, uint8_t* pixels) HWY_ATTR {
    const Ints d;
    const auto hue = hn::ConvertTo(d, times_255(hsv[0])) + hn::Set(d, shift);
    store_rgb(hn::And(hue, hn::Set(d, 255)), times_255(hsv[1]), hsv[2], pixels, plane);
  });
}

void rgb_to_hsv(Image& image) {
  const size_t plane = image.plane_stride();
  for_each_hsv(image, [=](const Hsv& hsv, uint8_t* pixels) HWY_ATTR {
    const auto hue = hn::IfThenZeroElse(hsv[1] == hn::Zero(Floats()), times_255(hsv[0]));
    store_pixels(hn::ConvertTo(Ints(), hue), pixels);
    store_pixels(hn::ConvertTo(Ints(), times_255(hsv[1])), pixels + plane);
    store_pixels(hn::ConvertTo(Ints(), hsv[2]), pixels + 2 * plane);
  });
}

void hsv_to_rgb(Image& image) {
  const size_t plane = image.plane_stride();
  const auto [width, height] = image.size();
  for (int y = 0; y < height; ++y) {
    uint8_t* const row = image.row(0, y);
    for (uint8_t* pixels = row; pixels < row + width; pixels += kPixelLanes) {
      store_rgb(load_ints(pixels), load_floats(pixels + plane), load_floats(pixels + 2 * plane),
                pixels, plane);
    }
  }
}

}  // namespace stoker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker {

HWY_EXPORT(look_up);
HWY_EXPORT(make_grey);
HWY_EXPORT(blend);
HWY_EXPORT(smooth_row);
HWY_EXPORT(shift_hue);
HWY_EXPORT(rgb_to_hsv);
HWY_EXPORT(hsv_to_rgb);

void look_up(Image& image, int channel, const ByteTable& table) {
  STOKER_DISPATCH(look_up)(image, channel, table);
}

Image grey_of(const Image& image) {
  Image grey(image.size(), 1);
  STOKER_DISPATCH(make_grey)(image, grey);
  return grey;
}

void blend(const Image& base, Image& image, float factor) {
  STOKER_DISPATCH(blend)(base, image, factor);
}

Image smooth(const Image& image) {
  Image result(image.size(), image.channels());
  const auto kernel = STOKER_DISPATCH(smooth_row);
  for (int c = 0; c < image.channels(); ++c) {
    for (int y = 0; y < image.height(); ++y) {
      if (y == 0 || y == image.height() - 1) {
        std::memcpy(result.row(c, y), image.row(c, y), image.width());
      } else {
        kernel(image.row(c, y), image.row_stride(), image.width(), result.row(c, y));
      }
    }
  }
  return result;
}

void shift_hue(Image& image, uint8_t shift) { STOKER_DISPATCH(shift_hue)(image, shift); }

void rgb_to_hsv(Image& image) { STOKER_DISPATCH(rgb_to_hsv)(image); }

void hsv_to_rgb(Image& image) { STOKER_DISPATCH(hsv_to_rgb)(image); }

}  // namespace stoker
#endif

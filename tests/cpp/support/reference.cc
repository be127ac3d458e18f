#include "support/reference.h"

#include <algorithm>

namespace stoker::test {
namespace {

template <class Value>
Pixels generate(Size size, int channels, const Value& value) {
  Pixels pixels = {size, channels, {}};
  pixels.bytes.reserve(size.area() * channels);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (int c = 0; c < channels; ++c) pixels.bytes.push_back(value(x, y, c));
    }
  }
  return pixels;
}

// Filters the rows, and writes them as columns.
Pixels filter_and_turn(const Pixels& pixels, int width, Filter filter) {
  const Taps taps = taps_for(filter, pixels.size.width, width);
  std::vector<int> starts = {0};
  for (const Span span : taps.spans) starts.push_back(starts.back() + span.end - span.first);
  return generate({pixels.size.height, width}, pixels.channels, [&](int y, int x, int c) {
    const Span span = taps.spans[x];
    int64_t sum = 1 << (kWeightBits - 1);
    for (int input = span.first; input < span.end; ++input) {
      sum += int64_t{taps.weights[starts[x] + input - span.first]} * pixels.at(input, y, c);
    }
    return static_cast<uint8_t>(std::clamp<int64_t>(sum >> kWeightBits, 0, 255));
  });
}

int fold(int position, int count, PaddingMode mode) {
  if (mode == PaddingMode::kEdge || count == 1) return std::clamp(position, 0, count - 1);
  const int repeat = mode == PaddingMode::kSymmetric ? 1 : 0;
  while (position < 0 || position >= count) {
    position = position < 0 ? -position - repeat : 2 * (count - 1) - position + repeat;
  }
  return position;
}

std::pair<int, int> random_range(int count, Random& random) {
  const auto place = [&] {
    const int anywhere = random.between(0, count - 1);
    const int choices[] = {0, count - 1, anywhere / 16 * 16 + random.between(-2, 1), anywhere,
                           anywhere};
    return std::clamp(choices[random.below(5)], 0, count - 1);
  };
  const int a = place();
  const int b = place();
  return {std::min(a, b), std::abs(a - b) + 1};
}

}  // namespace

Pixels pixels_of(const Image& image) {
  return generate(image.size(), image.channels(),
                  [&](int x, int y, int c) { return image.row(c, y)[x]; });
}

Pixels cropped(const Pixels& pixels, Box box) {
  return generate(box.size(), pixels.channels,
                  [&](int x, int y, int c) { return pixels.at(box.left + x, box.top + y, c); });
}

Pixels flipped(const Pixels& pixels, bool flip_x, bool flip_y) {
  const Size size = pixels.size;
  return generate(size, pixels.channels, [&](int x, int y, int c) {
    return pixels.at(flip_x ? size.width - 1 - x : x, flip_y ? size.height - 1 - y : y, c);
  });
}

Pixels resized(const Pixels& pixels, Size size, Filter filter, bool vertical_first) {
  if (vertical_first)
    return resized(resized(pixels, {pixels.size.width, size.height}, filter), size, filter);
  return filter_and_turn(filter_and_turn(pixels, size.width, filter), size.height, filter);
}

Pixels extended(const Pixels& pixels, Box box, PaddingMode mode, Colour fill) {
  return generate(box.size(), pixels.channels, [&](int x, int y, int c) {
    x += box.left;
    y += box.top;
    if (mode == PaddingMode::kConstant && !Box{x, y, 1, 1}.inside(pixels.size)) return fill[c];
    return pixels.at(fold(x, pixels.size.width, mode), fold(y, pixels.size.height, mode), c);
  });
}

Box random_box(Size size, Random& random) {
  const auto [left, width] = random_range(size.width, random);
  const auto [top, height] = random_range(size.height, random);
  return {left, top, width, height};
}

testing::AssertionResult same(const Pixels& got, const Pixels& wanted) {
  if (got.size != wanted.size || got.channels != wanted.channels) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  const auto [mine, theirs] = std::ranges::mismatch(got.bytes, wanted.bytes);
  if (mine == got.bytes.end()) return testing::AssertionSuccess();
  const auto place = mine - got.bytes.begin();
  return testing::AssertionFailure()
         << int{*mine} << " is not " << int{*theirs} << " at x "
         << place / got.channels % got.size.width << ", y " << place / got.channels / got.size.width
         << ", channel " << place % got.channels << " of " << got.size.width << " by "
         << got.size.height;
}

}  // namespace stoker::test

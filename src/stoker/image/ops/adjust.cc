#include "stoker/image/ops/adjust.h"

#include <algorithm>
#include <span>

#include "stoker/image/ops/colour.h"

namespace stoker {
namespace {

template <class Function>
ByteTable table_of(Function function) {
  ByteTable table{};
  for (int value = 0; value < 256; ++value) table[value] = static_cast<uint8_t>(function(value));
  return table;
}

void look_up_all(Image& image, const ByteTable& table) {
  for (int c = 0; c < image.channels(); ++c) look_up(image, c, table);
}

void blend_with_level(Image& image, int level, double factor) {
  look_up_all(image, table_of([&](int value) {
                const float mixed = level + static_cast<float>(factor) * (value - level);
                return std::clamp(mixed, 0.F, 255.F);
              }));
}

std::span<const uint8_t> row_of(const Image& image, int channel, int y) {
  return {image.row(channel, y), static_cast<size_t>(image.width())};
}

int mean_of(const Image& grey) {
  uint64_t sum = 0;
  for (int y = 0; y < grey.height(); ++y) {
    for (const uint8_t value : row_of(grey, 0, y)) sum += value;
  }
  const auto count = static_cast<uint64_t>(grey.size().area());
  return static_cast<int>((2 * sum + count) / (2 * count));
}

}  // namespace

std::array<uint32_t, 256> histogram_of(const Image& image, int channel) {
  // Neighbours are often equal, and an addition to a counter waits for the one before it.
  constexpr size_t kTurns = 4;
  std::array<std::array<uint32_t, 256>, kTurns> counts{};
  for (int y = 0; y < image.height(); ++y) {
    const auto row = row_of(image, channel, y);
    size_t x = 0;
    for (; x + kTurns <= row.size(); x += kTurns) {
      for (size_t turn = 0; turn < kTurns; ++turn) ++counts[turn][row[x + turn]];
    }
    for (; x < row.size(); ++x) ++counts[0][row[x]];
  }
  for (size_t turn = 1; turn < kTurns; ++turn) {
    for (size_t value = 0; value < 256; ++value) counts[0][value] += counts[turn][value];
  }
  return counts[0];
}

void adjust_brightness(Image& image, double factor) { blend_with_level(image, 0, factor); }

void adjust_contrast(Image& image, double factor) {
  blend_with_level(image, image.channels() == 1 ? mean_of(image) : mean_of(grey_of(image)), factor);
}

void adjust_saturation(Image& image, double factor) {
  if (image.channels() == 3) blend(grey_of(image), image, static_cast<float>(factor));
}

void adjust_sharpness(Image& image, double factor) {
  blend(smooth(image), image, static_cast<float>(factor));
}

void adjust_hue(Image& image, double turns) {
  if (image.channels() == 3) shift_hue(image, static_cast<uint8_t>(static_cast<int>(turns * 255)));
}

void posterize(Image& image, int bits) {
  look_up_all(image, table_of([=](int value) { return value & (0xff00 >> bits); }));
}

void solarize(Image& image, double threshold) {
  look_up_all(image, table_of([=](int value) { return value < threshold ? value : 255 - value; }));
}

void autocontrast(Image& image) {
  for (int c = 0; c < image.channels(); ++c) {
    uint8_t least = 255;
    uint8_t most = 0;
    for (int y = 0; y < image.height() && most - least < 255; ++y) {
      for (const uint8_t value : row_of(image, c, y)) {
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
    if (most == least || most - least == 255) continue;
    const double scale = 255.0 / (most - least);
    look_up(image, c, table_of([&](int value) {
              return std::clamp(static_cast<int>(value * scale - least * scale), 0, 255);
            }));
  }
}

void equalize(Image& image) {
  for (int c = 0; c < image.channels(); ++c) {
    const auto counts = histogram_of(image, c);
    const uint32_t brightest =
        *std::find_if(counts.rbegin(), counts.rend(), [](uint32_t count) { return count > 0; });
    const auto step = static_cast<uint32_t>(image.size().area() - brightest) / 255;
    if (step == 0) continue;
    uint32_t darker = step / 2;
    look_up(image, c, table_of([&](int value) {
              return std::min(std::exchange(darker, darker + counts[value]) / step, 255U);
            }));
  }
}

}  // namespace stoker

#include "stoker/transform/canvas.h"

#include <gmock/gmock.h>

#include <set>

#include "stoker/base/hash.h"
#include "stoker/image/decode.h"
#include "stoker/image/tile_encoder.h"
#include "stoker/image/weights.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "support/reference.h"

namespace stoker::test {
namespace {

Canvas canvas_of(const Pixels& pixels) {
  return Canvas(source_of(pixels.image(), pixels.channels));
}

Pixels written(Canvas& canvas) {
  Pixels pixels = {canvas.size(), canvas.shape().channels, {}};
  pixels.bytes.resize(canvas.shape().elements());
  canvas.write(pixels.bytes.data(), {.dtype = DType::kUint8, .channels_last = true});
  return pixels;
}

// Black and white at random drives each digit's sum to its extremes.
Pixels static_noise(Size size, Random& random) {
  Pixels pixels = {size, 1, std::vector<uint8_t>(size.area())};
  for (uint8_t& value : pixels.bytes) value = random.chance(0.5) ? 255 : 0;
  return pixels;
}

STOKER_ON_EVERY_TARGET(CanvasTest);

TEST_P(CanvasTest, ResizesAsThePlainSumsDoInEveryRadix) {
  Random random(Key(1));
  std::set<int> forms;
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const auto filter = static_cast<Filter>(round % 4);
    const Size size = {random.between(1, 150), random.between(1, 90)};
    const Size to = {random.between(1, round % 3 == 0 ? 20 : 130), random.between(1, 70)};
    const Pixels pixels = round % 5 < 3 ? static_noise(size, random) : draw(size, round);
    forms.insert(arrange(taps_for(filter, size.width, to.width), true).form);
    Canvas canvas = canvas_of(pixels);
    canvas.resize(to, filter);
    ASSERT_TRUE(same(written(canvas), resized(pixels, to, filter)));
  }
  EXPECT_EQ(forms.size(), Weights::kCopy + 1);
}

TEST_P(CanvasTest, FoldsAnySequenceOfStepsWithoutChangingIt) {
  Random random(Key(2));
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(5, 99), random.between(5, 99)};
    const Bytes jpeg = encode_jpeg(draw(size, round, round % 4 == 0 ? 1 : 3));
    Bytes tiles;
    ASSERT_TRUE(encode_tiles(jpeg.view(), tiles));
    Pixels wanted = decode_with_libjpeg(jpeg.view());
    Canvas canvas = round % 3 == 0 ? canvas_of(wanted)
                                   : Canvas(open_image((round % 3 == 1 ? jpeg : tiles).view()));
    for (int step = random.between(1, 5); step > 0; --step) {
      const Size other = {random.between(1, 80), random.between(1, 80)};
      const int variant = random.between(0, 3);
      switch (random.below(5)) {
        case 0: {
          const Box box = random_box(wanted.size, random);
          canvas.crop(box);
          wanted = cropped(wanted, box);
          break;
        }
        case 1:
          canvas.resize(other, static_cast<Filter>(variant));
          wanted = resized(wanted, other, static_cast<Filter>(variant));
          break;
        case 2:
          variant < 2 ? canvas.flip_horizontally() : canvas.flip_vertically();
          wanted = flipped(wanted, variant < 2, variant >= 2);
          break;
        case 3: {
          const Box box = {random.between(-60, 60), random.between(-60, 60), other.width,
                           other.height};
          const Colour fill = round % 8 < 4 ? Colour{1, 2, 3} : Colour{9, 9, 9};
          canvas.crop(box, static_cast<PaddingMode>(variant), fill);
          wanted = extended(wanted, box, static_cast<PaddingMode>(variant), fill);
          break;
        }
        default:
          ASSERT_TRUE(same(pixels_of(canvas.pixels()), wanted));
      }
    }
    ASSERT_TRUE(same(written(canvas), wanted));
  }
}

TEST_P(CanvasTest, WritesEachValueInEveryFormat) {
  Random random(Key(3));
  for (int round = 0; round < 144; ++round) {
    SCOPED_TRACE(round);
    const TensorFormat format = {static_cast<DType>(1 + round % 3), round / 3 % 2 == 1,
                                 round / 6 % 2 == 1};
    const int width = round / 12 % 2 == 0 ? 64 : random.between(1, 70);
    const Pixels pixels = draw({width, 9}, round, round / 24 % 2 == 0 ? 3 : 1);
    Canvas canvas = canvas_of(pixels);
    canvas.become_tensor(ValueMap::Scale::kDivided);
    std::vector<ValueMap::Normalization> steps(round / 48);
    for (auto& step : steps) {
      for (float& mean : step.mean) mean = static_cast<float>(random.uniform());
      for (float& deviation : step.deviation)
        deviation = static_cast<float>(random.uniform(0.1, 1));
      canvas.normalize(step);
    }
    const size_t bytes = size_of(format.dtype);
    Bytes out(pixels.bytes.size() * bytes);
    canvas.write(out.data(), format);

    for (size_t i = 0; i < pixels.bytes.size(); ++i) {
      const size_t c = i % pixels.channels;
      float value = static_cast<float>(pixels.bytes[i]) / 255;
      for (const auto& step : steps) value = (value - step.mean[c]) / step.deviation[c];
      const size_t place = format.channels_last ? i : c * pixels.size.area() + i / pixels.channels;
      uint32_t got = 0;
      std::memcpy(&got, out.data() + place * bytes, bytes);
      ASSERT_EQ(got, bits_of(value, format.dtype)) << i;
    }
  }
}

TEST(Halves, RoundToNearestEven) {
  EXPECT_EQ(bits_of(1 + 0x1p-11F, DType::kFloat16), 0x3c00);
  EXPECT_EQ(bits_of(1 + 0x3p-11F, DType::kFloat16), 0x3c02);
  EXPECT_EQ(bits_of(-0x1p-24F, DType::kFloat16), 0x8001);
  EXPECT_EQ(bits_of(0x1p-25F, DType::kFloat16), 0);
  EXPECT_EQ(bits_of(65519, DType::kFloat16), 0x7bff);
  EXPECT_EQ(bits_of(65520, DType::kFloat16), 0x7c00);
  EXPECT_EQ(bits_of(1 + 0x1p-8F, DType::kBFloat16), 0x3f80);
  EXPECT_EQ(bits_of(1 + 0x3p-8F, DType::kBFloat16), 0x3f82);
}

TEST(Compose, GivesTheSameResultHoweverStepsAreGrouped) {
  const auto crop = std::make_shared<RandomResizedCrop>(Size{20, 20});
  const auto flip = std::make_shared<RandomHorizontalFlip>();
  const Compose flat({flip, crop, flip});
  const Compose nested({std::make_shared<Compose>(Compose({flip, crop})), flip});
  Random random(Key(4));
  const Pixels pixels = static_noise({60, 50}, random);
  std::set<uint64_t> results;
  for (uint64_t key = 0; key < 20; ++key) {
    Canvas a = canvas_of(pixels);
    Canvas b = canvas_of(pixels);
    flat.apply(a, Key(key));
    nested.apply(b, Key(key));
    ASSERT_TRUE(same(written(a), written(b)));
    results.insert(hash64(written(a).bytes));
  }
  EXPECT_EQ(results.size(), 20);
}

}  // namespace
}  // namespace stoker::test

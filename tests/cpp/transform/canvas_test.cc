#include "stoker/transform/canvas.h"

#include <gmock/gmock.h>

#include <set>

#include "stoker/base/hash.h"
#include "stoker/image/decode.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/ops/weights.h"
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

// Pillow 13's resize in odd rounds. The images of the others are too short for Pillow 12's
// exception.
Pixels resized_in(int round, const Pixels& pixels, Size size, Filter filter) {
  const int rows_lost = pixels.size.height - size.height;
  const int columns_lost = pixels.size.width - size.width;
  return resized(pixels, size, filter, round % 2 == 1 && rows_lost > std::max(2 * columns_lost, 0));
}

PillowRule rule_in(int round) { return round % 2 == 1 ? PillowRule::k13 : PillowRule::k12; }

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

TEST_P(CanvasTest, FiltersAnyWindowVerticallyFirst) {
  Random random(Key(5));
  int tiled = 0;
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(1, 90), random.between(1, 260)};
    const Bytes jpeg = encode_jpeg(draw(size, round, round % 5 == 0 ? 1 : 3));
    Bytes tiles;
    const bool is_tiled = round % 3 == 2 && encode_tiles(jpeg.view(), tiles);
    tiled += is_tiled ? 1 : 0;
    const Pixels pixels = decode_with_libjpeg(jpeg.view());
    const auto source = round % 3 == 0 ? source_of(pixels.image(), 3)
                                       : open_image((is_tiled ? tiles : jpeg).view());
    const Size to = {random.between(1, 100), random.between(1, round % 7 == 0 ? 4 : 140)};
    const View view = {.crop = random_box(size, random),
                       .resized = to,
                       .filter = static_cast<Filter>(round % 4),
                       .window = random_box(to, random),
                       .flip_x = random.chance(0.5),
                       .flip_y = random.chance(0.5),
                       .vertical_first = true};
    const Pixels whole = resized(cropped(pixels, view.crop), to, view.filter, true);
    ASSERT_TRUE(same(pixels_of(render(*source, view, 3)),
                     flipped(cropped(whole, view.window), view.flip_x, view.flip_y)));
  }
  EXPECT_GT(tiled, 40);
}

TEST_P(CanvasTest, FoldsAnySequenceOfStepsWithoutChangingIt) {
  Random random(Key(2));
  for (int round = 0; round < 600; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(5, 99), random.between(5, 99)};
    const Bytes jpeg = encode_jpeg(draw(size, round, round % 8 < 2 ? 1 : 3));
    Bytes tiles;
    ASSERT_TRUE(encode_tiles(jpeg.view(), tiles));
    Pixels wanted = decode_with_libjpeg(jpeg.view());
    Canvas canvas = round % 3 == 0 ? canvas_of(wanted)
                                   : Canvas(open_image((round % 3 == 1 ? jpeg : tiles).view()));
    canvas.follow(rule_in(round));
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
          wanted = resized_in(round, wanted, other, static_cast<Filter>(variant));
          break;
        case 2:
          variant < 2 ? canvas.flip_horizontally() : canvas.flip_vertically();
          wanted = flipped(wanted, variant < 2, variant >= 2);
          break;
        case 3: {
          const Box box = {random.between(-60, 60), random.between(-60, 60), other.width,
                           other.height};
          const Colour fill = round % 16 < 8 ? Colour{1, 2, 3} : Colour{9, 9, 9};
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

TEST(PillowRule, DecidesTheOrderOfThePasses) {
  const auto orders = [](Size from, Size to) {
    std::string letters;
    for (const PillowRule rule : {PillowRule::k11, PillowRule::k12, PillowRule::k13}) {
      letters += resizes_vertically_first(rule, from, to) ? 'V' : 'H';
    }
    return letters;
  };
  EXPECT_EQ(orders({16, 24}, {12, 16}), "HHH");
  EXPECT_EQ(orders({16, 25}, {12, 16}), "HHV");
  EXPECT_EQ(orders({9, 7}, {30, 8}), "HHH");
  EXPECT_EQ(orders({3, 300}, {5, 40}), "HHV");
  EXPECT_EQ(orders({3, 301}, {5, 40}), "HVV");
  EXPECT_EQ(orders({9, 1000}, {2, 999}), "HVH");
}

TEST(Compose, FollowsItsOwnRuleOrThatOfAGroupInIt) {
  Random random(Key(6));
  const Pixels pixels = static_noise({20, 60}, random);
  const Size to = {25, 30};
  const auto resize = std::make_shared<Resize>(to);
  const auto pinned = std::make_shared<Compose>(Steps{resize}, PillowRule::k13);
  const auto result = [&](const Compose& transform) {
    Canvas canvas = canvas_of(pixels);
    transform.apply(canvas, Key(0));
    return written(canvas);
  };
  const Pixels vertical_first = resized(pixels, to, Filter::kBilinear, true);
  EXPECT_TRUE(same(result(Compose({resize})), resized(pixels, to, Filter::kBilinear)));
  EXPECT_FALSE(same(result(Compose({resize})), vertical_first));
  EXPECT_TRUE(same(result(*pinned), vertical_first));
  EXPECT_TRUE(same(result(Compose(Steps{pinned})), vertical_first));
  const auto sometimes = std::make_shared<RandomApply>(Steps{resize}, 1);
  EXPECT_TRUE(same(result(Compose({sometimes}, PillowRule::k13)), vertical_first));
  EXPECT_THROW(Compose(Steps{pinned}, PillowRule::k12), UsageError);
}

}  // namespace
}  // namespace stoker::test

// Equality with torchvision is tested in Python. These pin the streams, and give the sanitizers
// every kernel at awkward sizes.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "stoker/base/hash.h"
#include "stoker/math/rounded_trig.h"
#include "stoker/transform/affine.h"
#include "stoker/transform/auto_augment.h"
#include "stoker/transform/colour.h"
#include "stoker/transform/crop.h"
#include "stoker/transform/erase.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"
#include "support/reference.h"

namespace stoker::test {
namespace {

using std::make_shared;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Of the results for many keys, on images of one and three channels from `least` pixels a side.
uint64_t stream_of(const Steps& steps, int least = 1) {
  const Compose transform(steps);
  Random random(Key(7));
  Bytes all;
  for (int round = 0; round < 60; ++round) {
    const Size size = {round % 5 == 0 ? 64 : random.between(least, 70), least + round / 2};
    const Pixels pixels = draw(size, round, round % 3 == 0 ? 1 : 3);
    Canvas canvas(source_of(pixels.image(), pixels.channels));
    transform.apply(canvas, Key(round));
    Bytes out(canvas.shape().elements() * size_of(canvas.dtype()));
    canvas.write(out.data(), {.dtype = canvas.dtype(), .channels_last = round % 2 == 0});
    all.append(out.view());
  }
  return hash64(all.view());
}

STOKER_ON_EVERY_TARGET(Streams);

TEST_P(Streams, OfColourStepsNeverChange) {
  const Range factors = {0.2, 1.8};
  const ColorJitter::Ranges ranges = {factors, factors, factors, Range{-0.5, 0.5}};
  EXPECT_EQ(stream_of({make_shared<ColorJitter>(ranges)}), 0x2341ae7353a98d21U);
  EXPECT_EQ(stream_of({make_shared<Grayscale>(), make_shared<RGB>()}), 0x18f42ef254dc4f88U);
  EXPECT_EQ(stream_of({make_shared<RandomGrayscale>(0.5)}), 0x62cbabb8d0d5467eU);
  EXPECT_EQ(stream_of({make_shared<GaussianBlur>(Size{9, 5})}, 5), 0xade01ea0f396f33eU);
}

TEST_P(Streams, OfGeometricStepsNeverChange) {
  const auto rotation = [](Filter filter) {
    return stream_of({make_shared<RandomRotation>(Range{-180, 180}, filter, true)});
  };
  EXPECT_EQ(rotation(Filter::kNearest), 0xb2c605ee41a3edfbU);
  EXPECT_EQ(rotation(Filter::kBilinear), 0x59017da68601b3e9U);
  EXPECT_EQ(rotation(Filter::kBicubic), 0xae091e4dfd9cc694U);
  const AffineRanges ranges = {{-30, 30}, {0.2, 0.4}, {0.5, 2}, {-20, 20}, {-10, 40}};
  EXPECT_EQ(stream_of({make_shared<RandomAffine>(ranges, Filter::kBicubic, Fill{99})}),
            0xa363e725ee5060d6U);
  EXPECT_EQ(stream_of({make_shared<RandomAffine>(AffineRanges{.scale = {0.3, 3}})}),
            0x8f5bc1e4723b8750U);
  const auto pad = make_shared<Pad>(Padding{1, 2, 3, 4, PaddingMode::kReflect});
  const auto flip = make_shared<RandomHorizontalFlip>();
  EXPECT_EQ(stream_of({make_shared<RandomApply>(Steps{pad, flip})}), 0xb309006a02f53f5fU);
}

TEST_P(Streams, OfChosenOperationsNeverChange) {
  EXPECT_EQ(stream_of({make_shared<RandAugment>()}), 0x8923e61c3b5b98b8U);
  const OperationOptions bicubic = {Filter::kBicubic, {128}, Dialect::kV2};
  EXPECT_EQ(stream_of({make_shared<RandAugment>(4, 20, 31, bicubic)}), 0x2c3118425a8edabeU);
  EXPECT_EQ(stream_of({make_shared<TrivialAugmentWide>(31, OperationOptions{Filter::kBilinear})}),
            0x2b07e5cbebddefc0U);
  EXPECT_EQ(stream_of({make_shared<AutoAugment>(imagenet_policy())}), 0x21f7344a394863c9U);
  EXPECT_EQ(stream_of({make_shared<AutoAugment>(cifar10_policy())}), 0xa5c1a008f22e43c4U);
  EXPECT_EQ(stream_of({make_shared<AutoAugment>(svhn_policy())}), 0x4b04144338e67a43U);
}

TEST_P(Streams, OfErasingNeverChange) {
  EXPECT_EQ(stream_of({make_shared<RandomErasing>()}), 0xdc34cf500132e3e3U);
  const auto noise = make_shared<RandomErasing>(0.9, Range{0, 1}, Range{0.3, 3.3}, std::nullopt);
  EXPECT_EQ(
      stream_of({make_shared<ToImage>(), make_shared<ToDtype>(ValueMap::Scale::kMultiplied), noise,
                 make_shared<RandomHorizontalFlip>(), make_shared<RandomVerticalFlip>(),
                 make_shared<RandomCrop>(Size{20, 20}, Padding{2, 2, 2, 2}, true),
                 make_shared<Normalize>(std::vector{0.5}, std::vector{0.3})}),
      0xe29bb664ec015de9U);
}

TEST(Forms, AStepThatDoesNotFitFailsBeforeAnySampleAndOnOne) {
  const auto floats = make_shared<ToTensor>();
  const auto edge = make_shared<Pad>(Padding{1, 1, 1, 1, PaddingMode::kEdge});
  const auto fill = make_shared<Pad>(Padding{1, 1, 1, 1, PaddingMode::kConstant, {0.5}});
  const std::pair<Steps, std::string> cases[] = {
      {{floats, make_shared<Resize>(4)}, "needs an image"},
      {{floats, floats}, "got a tensor"},
      {{make_shared<ToImage>(), make_shared<Normalize>(Fill{0}, Fill{1})}, "needs floats"},
      {{make_shared<ToImage>(), fill}, "whole numbers"},
      {{floats, fill, edge}, "erased or padded"}};
  for (const auto& [steps, reason] : cases) {
    const Compose transform(steps);
    Canvas canvas(source_of(draw({8, 8}, 0).image(), 3));
    EXPECT_THAT([&] { transform.after({}); }, ThrowsMessage<UsageError>(HasSubstr(reason)));
    EXPECT_THAT([&] { transform.apply(canvas, {}); }, ThrowsMessage<UsageError>(HasSubstr(reason)));
  }
  EXPECT_EQ(Compose({edge, floats, edge, fill}).after({}).stage, Form::Stage::kFloats);
}

TEST(RoundedTrig, IsWithinHalfOfTheLastPlace) {
  if (std::numeric_limits<long double>::digits < 64)
    GTEST_SKIP() << "no wider type to compare with";
  const auto places = [](double got, long double wanted) {
    return static_cast<double>(std::abs(got - wanted)) / std::ldexp(1.0, std::ilogb(got) - 52);
  };
  Random random(Key(8));
  for (int round = 1; round < 20'000; ++round) {
    // Whole degrees come close to the zeros.
    const double x = round < 800 ? round * (std::numbers::pi / 180) : random.uniform(-20, 20);
    const double slope = random.uniform(-1, 1);
    ASSERT_LT(places(rounded_sin(x), sinl(x)), 0.502) << x;
    ASSERT_LT(places(rounded_cos(x), cosl(x)), 0.502) << x;
    ASSERT_LT(places(rounded_tan(x), tanl(x)), 0.502) << x;
    ASSERT_LT(places(rounded_atan(slope), atanl(slope)), 0.502) << slope;
  }
}

TEST(RoundedTrig, RoundsDecimalsAsPrintingDoes) {
  Random random(Key(9));
  for (int round = 0; round < 5000; ++round) {
    const double x = random.uniform(-1, 1);
    ASSERT_EQ(round_to_15_decimals(x), std::stod(fmt::format("{:.15f}", x))) << x;
  }
}

}  // namespace
}  // namespace stoker::test

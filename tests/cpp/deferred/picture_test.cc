// Python's tests hold each step to Pillow. These hold the lazy evaluation to an eager one.
#include "stoker/deferred/picture.h"

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "loader/fake_store.h"
#include "stoker/deferred/file_picture.h"
#include "stoker/deferred/steps.h"
#include "stoker/image/ops/floats.h"
#include "support/reference.h"
#include "support/temp_dir.h"

namespace stoker {
namespace {

using test::Pixels;

STOKER_ON_EVERY_TARGET(Pictures);

Pixels packed(Picture& picture) {
  Pixels pixels = {picture.size(), picture.format().channels, {}};
  pixels.bytes.resize(picture.size().area() * pixels.channels);
  picture.write_packed(pixels.bytes.data(), false);
  return pixels;
}

PicturePtr computed(const PicturePtr& picture) {
  const Pixels pixels = packed(*picture);
  return deferred::of_pixels(pixels.image(), pixels.channels);
}

PicturePtr of_jpeg(const Bytes& file, SampleCache* cache = nullptr) {
  return deferred::of_jpeg(file.view(), cache, nullptr).picture;
}

// Both pictures have three channels, and so has the result.
PicturePtr random_step(const PicturePtr& picture, const PicturePtr& other, Random random) {
  using namespace deferred;
  const auto below = [&](int end) { return static_cast<int>(random.below(end)); };
  const Size size = {3 + below(70), 3 + below(70)};
  const auto rule = random.chance(0.5) ? PillowRule::k11 : PillowRule::k13;
  switch (below(14)) {
    case 0:
    case 1:
      return cropped(picture, test::random_box(picture->size(), random));
    case 2:
      return cropped(picture, {below(40) - 20, below(40) - 20, size.width, size.height});
    case 3:
    case 4:
      return resized(picture, size, static_cast<Filter>(below(5)), rule);
    case 5:
    case 6:
      return turned(picture, 1 + below(8));
    case 7:
      return pasted(picture, other, below(40) - 20, below(40) - 20);
    case 8:
      return blended(with_channels(with_channels(picture, 1), 3), picture, 1.4F);
    case 9:
      return from_hsv(merged({channel_of(to_hsv(picture), 0), channel_of(picture, 1),
                              with_channels(filled(picture->size(), 3, {9, 99, 199}), 1)}));
    case 10:
      return warped(picture, {{{0.9, 0.2, -3}, {-0.2, 0.9, 4}}, size, Filter::kBicubic, {1, 2, 3}});
    case 11:
      return blurred(picture, BlurBox::of_deviation(1.3F, 3), BlurBox::of_radius(40.5F), 3);
    case 12:
      return smoothed(resized(picture, size, Filter::kBox, rule));
    default:
      return hue_shifted(picture, 40);
  }
}

TEST_P(Pictures, AnyGraphOfStepsGivesWhatItsStepsGiveOneByOne) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random{Key(seed)};
    const Pixels drawn = test::draw({90, 75}, seed, seed % 4 == 0 ? 1 : 3);
    const Bytes jpeg = test::encode_jpeg(drawn, {.progressive = seed % 3 == 0});
    std::vector<PicturePtr> lazy = {deferred::with_channels(of_jpeg(jpeg), 3)};
    std::vector<PicturePtr> eager = {
        deferred::of_pixels(test::decode_with_libjpeg(jpeg.view()).image(), 3)};
    for (uint64_t step = 0; step < 8; ++step) {
      const size_t input = random.chance(0.7) ? step : random.below(step + 1);
      const size_t other = random.below(step + 1);
      const Random choices{Key(seed).child(step)};
      lazy.push_back(random_step(lazy[input], lazy[other], choices));
      eager.push_back(computed(random_step(eager[input], eager[other], choices)));
    }
    for (size_t turn = 0; turn < 12; ++turn) {
      const size_t one = turn == 0 ? lazy.size() - 1 : random.below(lazy.size());
      if (turn == 5) lazy[one]->shed_inputs();
      ASSERT_TRUE(test::same(packed(*lazy[one]), packed(*eager[one]))) << seed << " " << one;
    }
  }
}

TEST_P(Pictures, ABoxBlurIsAWeightedSumWithTheEdgesRepeated) {
  const Pixels pixels = test::draw({70, 37}, 1);
  for (const float radius : {0.F, 0.37F, 1.F, 2.6F, 50.F, 63.F}) {
    const BlurBox box = BlurBox::of_radius(radius).value();
    const Pixels got = test::pixels_of(blur_columns(pixels.image(), box, 1));
    for (size_t i = 0; i < got.bytes.size(); ++i) {
      const int place = static_cast<int>(i / 3);
      int64_t sum = 1 << 23;
      for (int distance = -box.reach - 1; distance <= box.reach + 1; ++distance) {
        const int y = std::clamp(place / 70 + distance, 0, 36);
        const int64_t weight = std::abs(distance) > box.reach ? box.fringe : box.inner;
        sum += weight * pixels.at(place % 70, y, static_cast<int>(i % 3));
      }
      ASSERT_EQ(got.bytes[i], sum >> 24) << radius << " " << i;
    }
  }
  EXPECT_FALSE(BlurBox::of_radius(64) || BlurBox::of_radius(-1) || BlurBox::of_radius(NAN));
}

TEST_P(Pictures, FloatsAreNormalizedAndSplitAtAnyLengthAndAlignment) {
  const std::array<float, 3> mean = {0.485F, 0.456F, 0.406F};
  const std::array<float, 3> deviation = {0.229F, 0.224F, 0.225F};
  for (const size_t pixels : {1, 16, 64, 101}) {
    for (const size_t offset : {0, 1}) {
      std::vector<float> values(3 * pixels);
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) / 255;
      Bytes memory(sizeof(float) * (values.size() + offset));
      float* out = reinterpret_cast<float*>(memory.data()) + offset;
      normalize_floats(values, mean, deviation, out, true);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(out[i], (values[i] - mean[i % 3]) / deviation[i % 3]);
      }
      split_floats(values, out, true);
      for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(out[i % 3 * pixels + i / 3], values[i]);
    }
  }
}

TEST(FilePictures, OnlyAJpegThatEndsInItsEndMarkerIsDeferred) {
  const Bytes jpeg = test::make_jpeg({64, 64}, 1);
  EXPECT_NE(of_jpeg(jpeg), nullptr);
  EXPECT_EQ(of_jpeg(Bytes(jpeg.view().first(jpeg.size() - 100))), nullptr);
  EXPECT_EQ(of_jpeg(test::make_png({8, 8}, 1)), nullptr);
  Bytes with_marker(jpeg.view());
  store(with_marker.data() + jpeg.size() - 100, std::array<uint8_t, 2>{0xff, 0xc0});
  EXPECT_EQ(of_jpeg(with_marker), nullptr);
}

TEST(FilePictures, AnIrregularScanGoesToTheOtherDecoderOnce) {
  const Bytes jpeg = test::damaged_jpeg({64, 64});
  EXPECT_THROW(packed(*of_jpeg(jpeg)), ImageError);

  const Pixels stand_in = test::draw({64, 64}, 5);
  int calls = 0;
  const auto other = [&](ByteView /*file*/) { return ++calls, stand_in.image(); };
  const PicturePtr picture = deferred::of_jpeg(jpeg.view(), nullptr, other).picture;
  for (const Box box : {Box{3, 4, 20, 30}, Box{30, 30, 34, 34}}) {
    EXPECT_TRUE(test::same(packed(*deferred::cropped(picture, box)), test::cropped(stand_in, box)));
  }
  EXPECT_EQ(calls, 1);
}

TEST(FilePictures, TheCacheKnowsAJpegByItsContent) {
  const test::TempDir folder;
  SampleCache cache(system_files(), folder.path(), std::nullopt);
  for (const bool is_warm : {false, true}) {
    for (const uint64_t seed : {1, 2}) {
      const Bytes jpeg = test::make_jpeg({50, 40}, seed);
      const deferred::OpenedJpeg opened = deferred::of_jpeg(jpeg.view(), &cache, nullptr);
      EXPECT_EQ(opened.was_cached, is_warm);
      EXPECT_TRUE(test::same(packed(*opened.picture), test::decode_with_libjpeg(jpeg.view())));
    }
  }
}

TEST(FilePictures, ThreadsMayShareAPicture) {
  const Bytes jpeg = test::make_jpeg({120, 90}, 1);
  const auto graph = [&] {
    return deferred::smoothed(
        deferred::resized(of_jpeg(jpeg), {60, 50}, Filter::kBicubic, PillowRule::k13));
  };
  const Pixels wanted = packed(*graph());
  const PicturePtr shared = graph();
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int left = 0; left < 4; ++left) {
    threads.emplace_back([&, box = Box{left, 0, 30, 30}] {
      EXPECT_TRUE(test::same(packed(*deferred::cropped(shared, box)), test::cropped(wanted, box)));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace stoker

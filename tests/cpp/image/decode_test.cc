#include "stoker/image/decode.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "stoker/base/hash.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/pillow.h"
#include "stoker/image/render.h"
#include "stoker/image/tiles/tile_format.h"
#include "stoker/image/upright.h"
#include "support/reference.h"
#include "support/temp_dir.h"

namespace stoker::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Pixels decode(ByteView file, Box box) {
  const View view = {box, box.size(), Filter::kNearest, Box::of(box.size())};
  return pixels_of(render(*open_image(file), view, 3));
}

Pixels decode(ByteView file) { return decode(file, Box::of(open_image(file)->size())); }

Bytes tiles_of(const Bytes& jpeg) {
  Bytes tiles;
  EXPECT_TRUE(encode_tiles(jpeg.view(), tiles));
  return tiles;
}

auto fails_with(const char* words) { return ThrowsMessage<ImageError>(HasSubstr(words)); }

size_t find(const Bytes& file, std::string_view marker) {
  return as_text(file.view()).find(marker);
}

STOKER_ON_EVERY_TARGET(Decode);

TEST_P(Decode, CropsOfJpegsAndTilesEqualLibjpeg) {
  Random random(Key(1));
  int as_tiles = 0;
  for (int round = 0; round < 150; ++round) {
    SCOPED_TRACE(round);
    const int most = round % 3 == 0 ? 20 : 170;
    const Size size = {random.between(1, most), random.between(1, most)};
    const JpegOptions options = {.quality = round % 4 == 0 ? 100 : random.between(1, 99),
                                 .luma_x = round % 19 == 0 ? 4 : random.between(1, 2),
                                 .luma_y = random.between(1, 2),
                                 .progressive = random.chance(0.3),
                                 .restart_interval = random.chance(0.2) ? 3 : 0};
    const Bytes jpeg = encode_jpeg(draw(size, round, round % 7 == 0 ? 1 : 3), options);
    const Pixels whole = decode_with_libjpeg(jpeg.view());
    Bytes tiles;
    const bool has_tiles = encode_tiles(jpeg.view(), tiles);
    as_tiles += has_tiles ? 1 : 0;
    for (int crop = 0; crop < 6; ++crop) {
      const Box box = crop == 0 ? Box::of(size) : random_box(size, random);
      const Pixels wanted = cropped(whole, box);
      ASSERT_TRUE(same(decode(jpeg.view(), box), wanted));
      if (has_tiles) {
        ASSERT_TRUE(same(decode(tiles.view(), box), wanted));
      }
    }
  }
  EXPECT_GT(as_tiles, 120);
}

TEST_P(Decode, TilesGiveEveryColourAsLibjpegDoes) {
  // Flat blocks survive quality 100, so chroma takes nearly all its values.
  Pixels colours = {{512, 512}, 3, {}};
  for (int y = 0; y < 512; ++y) {
    for (int x = 0; x < 512; ++x) {
      const uint64_t colour = Key(x / 8).child(y / 8).bits();
      for (int c = 0; c < 3; ++c) {
        const auto value = static_cast<uint8_t>(colour >> (8 * c));
        colours.bytes.push_back((colour >> (32 + c) & 1) != 0 ? value : value / 128 * 255);
      }
    }
  }
  const Bytes jpeg = encode_jpeg(colours, {.quality = 100, .luma_x = 1, .luma_y = 1});
  EXPECT_TRUE(same(decode(tiles_of(jpeg).view()), decode_with_libjpeg(jpeg.view())));
}

TEST_P(Decode, PngsAreLossless) {
  const Pixels pixels = draw({67, 45}, 2);
  EXPECT_TRUE(same(decode(encode_png(pixels).view()), pixels));
}

// Packs check a checksum first. This is about staying within memory without one.
TEST_P(Decode, DamagedFilesDecodeOrThrow) {
  const Bytes jpeg = make_jpeg({70, 90}, 3);
  Random random(Key(4));
  for (const Bytes& sound : {tiles_of(jpeg), Bytes(jpeg.view()), make_png({40, 30}, 3),
                             encode_jpeg(draw({40, 30}, 3), {.progressive = true})}) {
    int refused = 0;
    for (int round = 0; round < 200; ++round) {
      // A buffer of the exact size, so that the sanitizer sees any read past it.
      const size_t size = round % 4 == 0 ? random.below(sound.size()) : sound.size();
      std::vector<uint8_t> file(sound.data(), sound.data() + size);
      for (int flip = 0; flip < 3 && size > 0; ++flip) {
        file[random.below(flip == 0 ? std::min<size_t>(size, 450) : size)] ^= 1 << random.below(8);
      }
      try {
        read_and_discard(*open_image(file));
        Bytes tiles;
        if (encode_tiles(file, tiles)) {
          ASSERT_TRUE(same(decode(tiles.view()), decode_with_libjpeg(file))) << round;
        }
      } catch (const ImageError&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 50);
  }
}

// Packs hold these bytes, and must open in every later release.
TEST(Tiles, HaveAFixedFormat) {
  const Bytes jpeg = make_jpeg({100, 75}, 6);
  ASSERT_EQ(hash64(jpeg.view()), 13893936054874874504U)
      << "this libjpeg encodes the test's input differently";
  EXPECT_EQ(hash64(tiles_of(jpeg).view()), 1191164982253246902U);
}

TEST(Tiles, ApplyToTheUsualSamplings) {
  for (const int channels : {1, 3}) {
    for (const int factors : {11, 21, 12, 22}) {
      for (const bool progressive : {false, true}) {
        tiles_of(encode_jpeg(draw({90, 50}, 6, channels),
                             {90, factors / 10, factors % 10, progressive}));
      }
    }
  }
}

TEST(Tiles, LeaveWhatTheyCannotReproduce) {
  Bytes tiles;
  EXPECT_FALSE(encode_tiles(make_png({20, 20}, 7).view(), tiles));
  EXPECT_FALSE(encode_tiles(make_jpeg({4, 40}, 7).view(), tiles));
  EXPECT_FALSE(encode_tiles(encode_jpeg(draw({40, 40}, 7), {.luma_x = 4}).view(), tiles));

  // Coefficients that no picture has, by way of coarser steps than they were made with.
  Bytes wild = encode_jpeg(draw({40, 40}, 7), {.quality = 100});
  std::memset(wild.data() + find(wild, "\xff\xdb") + 5, 9, 64);
  EXPECT_FALSE(encode_tiles(wild.view(), tiles));
  EXPECT_NO_THROW(read_and_discard(*open_image(wild.view())));
}

TEST(Tiles, NameEachKindOfDamage) {
  const Bytes sound = tiles_of(make_jpeg({70, 70}, 8));
  const auto header = load<tiles::Header>(sound.data());
  const auto with = [&](size_t offset, uint8_t value) {
    return [&sound, offset, value] {
      Bytes file(sound.view());
      file.data()[offset] = value;
      read_and_discard(*open_image(file.view()));
    };
  };
  const auto cut = [&](size_t size) {
    return [&sound, size] { read_and_discard(*open_image(sound.view().first(size))); };
  };
  const size_t first_row = header.directory_end();
  EXPECT_THAT(cut(11), fails_with("header is cut short"));
  EXPECT_THAT(cut(first_row - 1), fails_with("directory is cut short"));
  EXPECT_THAT(cut(sound.size() - 1), fails_with("stated size"));
  EXPECT_THAT(with(4, 2), fails_with("version 2"));
  EXPECT_THAT(with(5, 2), fails_with("unknown sampling"));
  EXPECT_THAT(with(6, 0), fails_with("unknown sampling"));
  EXPECT_THAT(with(8, 0), fails_with("no pixels"));
  EXPECT_THAT(with(header.directory_offset(0, 0) + 3, 1), fails_with("past the end"));
  EXPECT_THAT(with(first_row, sound.data()[first_row] ^ 1), fails_with("stated size"));
  EXPECT_THAT(with(first_row + 6, 65), fails_with("stated size"));
}

TEST(Jpeg, CutShortFailsWhereverTheCropIs) {
  for (const bool progressive : {false, true}) {
    const Bytes jpeg = encode_jpeg(draw({200, 200}, 9), {.progressive = progressive});
    const ByteView half = jpeg.view().first(jpeg.size() / 2);
    EXPECT_THAT([&] { decode(half, {0, 0, 8, 8}); }, fails_with("cut short"));
  }
}

TEST(Jpeg, ZerosInPlaceOfItsEndAreAnError) {
  // At this quality the zeros are enough to fill every block that is left.
  Bytes jpeg = encode_jpeg(draw({200, 200}, 9), {.quality = 100});
  ASSERT_NE(jpeg.data()[3999], 0);
  std::memset(jpeg.data() + 4000, 0, jpeg.size() - 4000);
  EXPECT_THAT([&] { decode(jpeg.view(), {0, 0, 8, 8}); }, fails_with("only zeros from byte 4000"));
  Bytes tiles;
  EXPECT_FALSE(encode_tiles(jpeg.view(), tiles));
}

TEST(Jpeg, LostDataIsAnError) {
  Bytes jpeg = make_jpeg({200, 200}, 10);
  jpeg.resize(jpeg.size() / 2);
  jpeg.append(as_bytes("\xff\xd9"));
  EXPECT_THAT([&] { read_and_discard(*open_image(jpeg.view())); }, fails_with("premature end"));
}

TEST(Jpeg, CheckingTheWholeFileGivesEveryCropTheVerdictOfPacking) {
  const auto is_refused = [](const auto& decoding) {
    try {
      decoding();
      return false;
    } catch (const ImageError&) {
      return true;
    }
  };
  Random random(Key(15));
  int hidden_below_the_crop = 0;
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(20, 70), random.between(20, 110)};
    Bytes jpeg = encode_jpeg(draw(size, round, round % 7 == 0 ? 1 : 3),
                             {.luma_x = random.between(1, 2),
                              .luma_y = random.between(1, 2),
                              .progressive = round % 10 == 0,
                              .restart_interval = round % 4 == 0 ? 3 : 0});
    const size_t scan = find(jpeg, "\xff\xda") + 16;
    const size_t at = scan + random.below(jpeg.size() - scan - 2);
    if (round % 3 == 0) {
      jpeg.resize(at);
      jpeg.append(as_bytes("\xff\xd9"));
    } else if (round % 3 == 1) {
      jpeg.data()[at] ^= 1 << random.below(8);
    }
    const Box box = random_box(size, random);
    const View view = {box, box.size(), Filter::kNearest, Box::of(box.size())};
    const bool is_bad = is_refused([&] { read_and_discard(*open_image(jpeg.view())); });
    ASSERT_EQ(is_bad, is_refused([&] {
                const auto source = open_image(jpeg.view());
                source->check_whole_file();
                render(*source, view, 3);
              }));
    hidden_below_the_crop += is_bad && !is_refused([&] { decode(jpeg.view(), box); }) ? 1 : 0;
  }
  EXPECT_GT(hidden_below_the_crop, 10);
}

TEST(Jpeg, StrayBytesAndAMissingEndMarkerAreHarmless) {
  const Bytes sound = make_jpeg({50, 50}, 11);
  const std::string zeros(500, '\0');
  const std::vector<std::string> endings = {"", "stray bytes\xff\xd9", "\xff\xd9 and more", zeros,
                                            "\xff\xd9" + zeros};
  for (const std::string& ending : endings) {
    Bytes jpeg(sound.view().first(sound.size() - 2));
    jpeg.append(as_bytes(ending));
    EXPECT_TRUE(same(decode(jpeg.view()), decode_with_libjpeg(sound.view())));
  }
}

TEST(Jpeg, WithoutItsLastScansIsSmoothedAsLibjpegDoes) {
  Bytes jpeg = encode_jpeg(draw({120, 100}, 12), {.progressive = true});
  jpeg.resize(as_text(jpeg.view()).find("\xff\xda", find(jpeg, "\xff\xda") + 2));
  jpeg.append(as_bytes("\xff\xd9"));
  Bytes tiles;
  EXPECT_FALSE(encode_tiles(jpeg.view(), tiles));
  const Pixels whole = decode_with_libjpeg(jpeg.view());
  Random random(Key(12));
  for (int round = 0; round < 20; ++round) {
    const Box box = random_box(whole.size, random);
    ASSERT_TRUE(same(decode(jpeg.view(), box), cropped(whole, box)));
  }
}

TEST(Jpeg, OfTooManyPixelsIsRefusedAtOnce) {
  Bytes jpeg = make_jpeg({16, 16}, 13);
  std::memset(jpeg.data() + find(jpeg, "\xff\xc0") + 5, 0xf0, 4);
  EXPECT_THAT([&] { open_image(jpeg.view()); }, fails_with("61680 by 61680"));
}

TEST(Limits, HoldForEachSideToo) {
  EXPECT_NO_THROW(check_pixel_count(kMaxImageSide, kMaxPixels / kMaxImageSide));
  EXPECT_THAT([] { check_pixel_count(1, kMaxImageSide + 1); }, fails_with("1048576 a side"));
}

// Counts the pixels that are asked of it.
class CountingSource final : public Source {
 public:
  CountingSource(std::unique_ptr<Source> inner, int64_t& count)
      : inner_(std::move(inner)), count_(count) {}

  Size size() const override { return inner_->size(); }
  int stored_channels() const override { return inner_->stored_channels(); }
  void read(Box box, BandSink& sink) override {
    count_ += box.size().area();
    inner_->read(box, sink);
  }

 private:
  std::unique_ptr<Source> inner_;
  int64_t& count_;
};

// By the table in the EXIF standard.
Pixels upright(const Pixels& stored, int orientation) {
  const auto [width, height] = stored.size;
  Pixels result = {orientation > 4 ? Size{height, width} : stored.size, 3, {}};
  for (int y = 0; y < result.size.height; ++y) {
    for (int x = 0; x < result.size.width; ++x) {
      const std::array<int, 8> from_x = {x, width - 1 - x, width - 1 - x, x, y,
                                         y, width - 1 - y, width - 1 - y};
      const std::array<int, 8> from_y = {
          y, y, height - 1 - y, height - 1 - y, x, height - 1 - x, height - 1 - x, x};
      for (int c = 0; c < 3; ++c) {
        result.bytes.push_back(stored.at(from_x[orientation - 1], from_y[orientation - 1], c));
      }
    }
  }
  return result;
}

TEST_P(Decode, TurnedImagesReadOnlyWhatIsUnderTheCrop) {
  Random random(Key(16));
  for (int round = 0; round < 48; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(5, 110), random.between(1, 110)};
    const Bytes jpeg = encode_jpeg(draw(size, round, round % 3 == 0 ? 1 : 3));
    const int orientation = 1 + round % 8;
    const Pixels whole = upright(decode_with_libjpeg(jpeg.view()), orientation);
    for (const Bytes& file : {Bytes(jpeg.view()), tiles_of(jpeg)}) {
      int64_t count = 0;
      const auto source = turn_upright(
          std::make_unique<CountingSource>(open_image(file.view()), count), orientation);
      ASSERT_EQ(source->size(), whole.size);
      const Box box = random_box(whole.size, random);
      const View view = {box, box.size(), Filter::kNearest, Box::of(box.size())};
      ASSERT_TRUE(same(pixels_of(render(*source, view, 3)), cropped(whole, box)));
      EXPECT_EQ(count, box.size().area());
    }
  }
}

// Shell scripts stand in for Python here. tests/python/test_messy_images.py runs the real one.
class PillowHelpers : public testing::Test {
 protected:
  ~PillowHelpers() override { configure_pillow({}); }

  // The script runs after the helper has said that it is ready.
  void use(const std::string& script, std::chrono::milliseconds patience = std::chrono::hours(1)) {
    std::string ready(24, '\0');
    ready[16] = 2;
    folder_.write("ready", ready);
    folder_.write("python", "#!/bin/sh\nulimit -c 0; cd '" + folder_.path() +
                                "'; echo $$ >>ids; cat ready >&3\n" + script);
    ASSERT_EQ(chmod(folder_.path("python").c_str(), 0700), 0);
    configure_pillow({.python = folder_.path("python"), .patience = patience});
  }

  static void open_gif() { open_image(as_bytes("GIF89a")); }

  TempDir folder_;
};

TEST_F(PillowHelpers, OneThatHangsIsEndedAndTheFileIsBlamed) {
  use("exec sleep 1000", std::chrono::milliseconds(50));
  EXPECT_THAT(open_gif, fails_with("GIF that Pillow did not finish in 0.05 seconds"));
  EXPECT_NE(kill(std::stoi(folder_.read("ids")), 0), 0);
}

TEST_F(PillowHelpers, ACrashIsTheFilesErrorOnlyIfItRepeats) {
  use("kill -SEGV $$");
  EXPECT_THAT(open_gif, fails_with("GIF that crashes Pillow: it was killed by SIGSEGV"));
  EXPECT_EQ(std::ranges::count(folder_.read("ids"), '\n'), 2);
}

TEST_F(PillowHelpers, OneThatIsKilledOrTalksNonsenseSaysNothingOfTheFile) {
  for (const char* script : {"kill -KILL $$", "exit 3", "cat ready >&3; exec sleep 1000"}) {
    use(script);
    EXPECT_THAT(open_gif, ThrowsMessage<DecoderError>(HasSubstr("which may be sound")));
  }
}

TEST_F(PillowHelpers, ThreadsShareAMissingInterpretersError) {
  configure_pillow({.python = folder_.path("absent")});
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([] {
      EXPECT_THAT(open_gif, ThrowsMessage<DecoderError>(HasSubstr("pip install Pillow")));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(OtherFiles, SayWhatTheyAre) {
  const auto opening = [](std::string_view text) { return [text] { open_image(as_bytes(text)); }; };
  EXPECT_THAT(opening(""), fails_with("is empty"));
  EXPECT_THAT(opening("<!DOCTYPE html>"), fails_with("\"<!DOCTYPE\" (a failed download?)"));
  EXPECT_THAT(opening("\x1b[2J"), fails_with("\\x1b[2J"));
  EXPECT_THAT(opening("....ftypheic"), fails_with("HEIC"));
  EXPECT_THAT(opening("RIFF....WEBPVP8 "), fails_with("cut short"));

  Bytes png = make_png({40, 40}, 14);
  EXPECT_THAT([&] { open_image(png.view().first(png.size() / 2)); }, fails_with("cut short"));
  png.data()[png.size() / 2] ^= 1;
  EXPECT_THAT([&] { open_image(png.view()); }, fails_with("damaged PNG"));
}

TEST(Simd, RefusesAnUnknownTarget) {
  EXPECT_THAT([] { set_simd_target("mmx"); }, ThrowsMessage<UsageError>(HasSubstr("Choose from")));
}

}  // namespace
}  // namespace stoker::test

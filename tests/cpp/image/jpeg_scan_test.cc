#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "stoker/image/decode.h"
#include "stoker/image/jpeg/huffman.h"
#include "stoker/image/jpeg/mcu_kernel.h"
#include "stoker/image/jpeg/scan_bands.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/render.h"
#include "support/reference.h"

namespace stoker::test {
namespace {

Pixels crop_of(ByteView file, Box box, bool checks_whole_file = false) {
  const auto source = open_image(file);
  if (checks_whole_file) source->check_whole_file();
  return pixels_of(render(*source, {box, box.size(), Filter::kNearest, Box::of(box.size())}, 3));
}

ScanProgress progress_of(ByteView file, Box box, bool checks_whole_file) {
  class Ignoring final : public BandSink {
    void write(const Band& /*band*/) override {}
  } sink;
  return read_scan(JpegReader(file), box, checks_whole_file, sink);
}

bool libjpeg_accepts(ByteView file) try {
  JpegReader reader(file);
  reader.run([](j_decompress_ptr info) { jpeg_start_decompress(info); });
  std::vector<uint8_t> row(size_t{3} * reader.info().output_width);
  reader.run([&](j_decompress_ptr info) {
    for (JSAMPROW to = row.data(); info->output_scanline < info->output_height;) {
      jpeg_read_scanlines(info, &to, 1);
    }
  });
  return true;
} catch (const ImageError&) {
  return false;
}

JpegOptions random_options(Random& random) {
  return {.quality = random.chance(0.3) ? 100 : random.between(5, 99),
          .luma_x = random.between(1, 2),
          .luma_y = random.between(1, 2),
          .restart_interval = random.chance(0.4) ? 1 << random.below(9) : 0,
          .own_codes = random.chance(0.5)};
}

STOKER_ON_EVERY_TARGET(OwnScan);

TEST_P(OwnScan, ReadsOrdinaryFilesWithoutLibjpegAndAsItDoes) {
  Random random(Key(21));
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(5, 260), random.between(1, 260)};
    const JpegOptions options = random_options(random);
    const Pixels drawn = draw(size, round, round % 7 == 0 ? 1 : 3);
    const Bytes jpeg = encode_jpeg(drawn, options);
    const Pixels whole = decode_with_libjpeg(jpeg.view());
    for (int crop = 0; crop < 6; ++crop) {
      const Box box = random_box(size, random);
      ASSERT_TRUE(progress_of(jpeg.view(), box, crop == 0).is_done);
      ASSERT_TRUE(same(crop_of(jpeg.view(), box), cropped(whole, box)));
    }

    // libjpeg reads the progressive twin, which has the same coefficients.
    Bytes own;
    Bytes theirs;
    const Bytes twin = encode_jpeg(drawn, {options.quality, options.luma_x, options.luma_y, true});
    if (encode_tiles(jpeg.view(), own) && encode_tiles(twin.view(), theirs)) {
      ASSERT_EQ(as_text(own.view()), as_text(theirs.view()));
    }
  }
}

TEST_P(OwnScan, GivesDamagedFilesLibjpegsVerdictAndPixels) {
  Random random(Key(22));
  int refused = 0;
  int handed_over = 0;
  for (int round = 0; round < 250; ++round) {
    SCOPED_TRACE(round);
    const Size size = {random.between(20, 60), random.between(40, 120)};
    Bytes jpeg = encode_jpeg(draw(size, round), random_options(random));
    const size_t tables = as_text(jpeg.view()).find("\xff\xc4") + 5;
    const size_t at = tables + random.below(jpeg.size() - tables - 2);
    jpeg.data()[at] = round % 5 == 0 ? 0xff : jpeg.data()[at] ^ 1 << random.below(8);
    const Box box = random_box(size, random);
    if (!libjpeg_accepts(jpeg.view())) {
      ++refused;
      ASSERT_THROW(crop_of(jpeg.view(), box, true), ImageError);
      continue;
    }
    const Pixels whole = decode_with_libjpeg(jpeg.view());
    ASSERT_TRUE(same(crop_of(jpeg.view(), box, true), cropped(whole, box)));
    ASSERT_TRUE(same(crop_of(jpeg.view(), box), cropped(whole, box)));
    const ScanProgress progress = progress_of(jpeg.view(), box, true);
    handed_over += !progress.is_done && progress.next_row > box.top ? 1 : 0;
  }
  EXPECT_GT(refused, 30);
  EXPECT_GT(handed_over, 5);
}

// Steps far coarser than a file was made with take its samples past what clamping usually meets,
// and then its blocks past the kernels' bound.
TEST_P(OwnScan, EqualsLibjpegUpToTheBoundOnBlocksAndBeyond) {
  int within = 0;
  for (int step = 1; step <= 24; ++step) {
    SCOPED_TRACE(step);
    Pixels drawn = draw({48, 48}, step, 1);
    for (uint8_t& sample : drawn.bytes) sample = static_cast<uint8_t>(112 + sample / 8);
    for (size_t dot = 0; dot < drawn.bytes.size(); dot += 149) drawn.bytes[dot] = 255;
    Bytes jpeg = encode_jpeg(drawn, {.quality = 100});
    std::memset(jpeg.data() + as_text(jpeg.view()).find("\xff\xdb") + 5, step, 64);
    const Box box = Box::of(drawn.size);
    within += progress_of(jpeg.view(), box, false).is_done ? 1 : 0;
    ASSERT_TRUE(same(crop_of(jpeg.view(), box), decode_with_libjpeg(jpeg.view())));
  }
  EXPECT_GT(within, 6);
  EXPECT_LT(within, 20);
}

TEST_P(OwnScan, UnstuffsUpToAMarkerOrEitherEnd) {
  Random random(Key(23));
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const double escapes = round % 2 == 0 ? 0.02 : random.uniform();
    std::vector<uint8_t> plain(random.below(600));
    std::vector<uint8_t> stuffed;
    for (uint8_t& byte : plain) {
      byte = random.chance(escapes) ? 0xff : random.below(3);
      stuffed.push_back(byte);
      if (byte == 0xff) stuffed.push_back(0);
    }
    if (round % 3 != 0) stuffed.push_back(0xff);
    if (round % 3 == 1) stuffed.resize(stuffed.size() + 200, 0xd9);
    std::vector<uint8_t> window(random.below(800));

    const auto [read, written] = mcus::unstuff(stuffed, window);
    const size_t most = std::min(plain.size(), window.size());
    ASSERT_LE(written, most);
    ASSERT_GE(written + 64, most);
    plain.resize(written);
    window.resize(written);
    ASSERT_EQ(window, plain);
    ASSERT_EQ(read, written + std::ranges::count(plain, 0xff));
  }
}

// A sound code of any symbols, with codes of any lengths.
huffman::Definition random_code(Random& random) {
  huffman::Definition definition;
  int unused = 1;
  for (uint8_t& count : definition.counts) {
    unused *= 2;
    count = random.between(0, std::min(unused - 1, 16));
    unused -= count;
  }
  for (uint8_t& symbol : definition.symbols) symbol = random.chance(0.1) ? 0 : random.below(256);
  return definition;
}

// The first symbol, found by trying each code. No bits if a file of 8-bit samples has no such code.
huffman::Leap first_symbol(const huffman::Definition& definition, uint64_t stream) {
  uint64_t code = 0;
  for (int length = 1, index = 0; length <= huffman::kLongestCode; ++length, code <<= 1) {
    for (int i = 0; i < definition.counts[length - 1]; ++i, ++code, ++index) {
      const int run = definition.symbols[index] >> 4;
      const int size = definition.symbols[index] & 15;
      if (code != stream >> (64 - length) || size > huffman::kLargestSize) continue;
      const int advance = size == 0 && run != 15 ? huffman::Step::kEndOfBlock : run + 1;
      return {static_cast<uint8_t>(length + size), static_cast<uint8_t>(advance)};
    }
  }
  return {0, huffman::Step::kLongCode};
}

TEST(HuffmanTable, LeapsOverWholeSymbolsAndFindsLongCodes) {
  using huffman::Step;
  constexpr int kBits = huffman::AcTable::kLeapBits;
  Random random(Key(24));
  const auto table = std::make_unique<huffman::AcTable>();
  for (int round = 0; round < 40; ++round) {
    const huffman::Definition definition = random_code(random);
    ASSERT_TRUE(table->define(definition));
    for (uint64_t look = 0; look < 1 << kBits; ++look) {
      const uint64_t stream = look << (64 - kBits) | random.bits() >> kBits;
      if (table->look(stream).advance == Step::kLongCode) {
        ASSERT_EQ(table->look_further(stream).bits, first_symbol(definition, stream).bits);
        ASSERT_EQ(table->look_further(stream).advance, first_symbol(definition, stream).advance);
      }
      const huffman::Leap leap = table->leap(stream);
      if (leap.advance == Step::kLongCode) {
        ASSERT_EQ(table->look(stream).advance, Step::kLongCode);
        continue;
      }
      int bits = 0;
      int advance = 0;
      do {
        const huffman::Leap symbol = first_symbol(definition, stream << bits);
        bits += symbol.bits;
        advance += symbol.advance;
      } while (bits < leap.bits && advance < Step::kEndOfBlock);
      ASSERT_EQ(bits, leap.bits);
      ASSERT_EQ(advance, leap.advance);
    }
  }
}

TEST(HuffmanTable, RefusesCodesThatLibjpegRefuses) {
  const auto ac = std::make_unique<huffman::AcTable>();
  EXPECT_TRUE(ac->define({.counts = {1, 1}}));
  EXPECT_FALSE(ac->define({.counts = {1, 2}}));  // the last code is all ones
  EXPECT_FALSE(ac->define({.counts = {3}}));
  EXPECT_FALSE(ac->define({.counts = {0, 0, 0, 0, 0, 0, 0, 0, 0, 200, 200}}));
  EXPECT_TRUE(ac->define({.counts = {1}, .symbols = {16}}));
  EXPECT_FALSE(huffman::DcTable().define({.counts = {1}, .symbols = {16}}));
}

}  // namespace
}  // namespace stoker::test

#include "stoker/image/exif.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "stoker/math/random.h"
#include "stoker/storage/file_system.h"

namespace stoker {
namespace {

using namespace std::string_literals;

std::string number(uint64_t value, int size, bool big_endian = true) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  if (big_endian) std::ranges::reverse(bytes);
  return bytes;
}

// A directory with the image's width and then `tag`.
std::string exif(int value, bool big_endian = true, int width = 2, int tag = 0x112) {
  const auto field = [&](int content, int size) { return number(content, size, big_endian); };
  const auto entry = [&](int key, int content) {
    return field(key, 2) + field(width == 2 ? 3 : 4, 2) + field(1, 4) + field(content, width) +
           field(0, 4 - width);
  };
  return (big_endian ? "MM" : "II") + field(42, 2) + field(8, 4) + field(2, 2) + entry(0x100, 5) +
         entry(tag, value) + field(0, 4);
}

std::string segment(char marker, const std::string& content) {
  return "\xff"s + marker + number(content.size() + 2, 2) + content;
}

std::string exif_segment(const std::string& tiff) { return segment('\xe1', "Exif\0\0"s + tiff); }

std::string xmp_segment(const std::string& xmp) {
  return segment('\xe1', "http://ns.adobe.com/xap/1.0/\0"s + xmp);
}

std::string jpeg(const std::string& segments) {
  return "\xff\xd8" + segment('\xe0', "JFIF") + segments + segment('\xda', "");
}

std::string chunk(const std::string& type, const std::string& content) {
  return number(content.size(), 4) + type + content + "CRC.";
}

std::string png(const std::string& chunks) {
  return "\x89PNG\r\n\x1a\n" + chunk("IDAT", "pixels") + chunks + chunk("IEND", "");
}

std::string webp(const std::string& type, const std::string& content, char announced) {
  return "RIFFsizeWEBPVP8X\x0a\0\0\0"s + announced + std::string(9, '\0') + "VP8 \1\0\0\0x\0"s +
         type + number(content.size(), 4, false) + content;
}

std::string deflated(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string bytes(size, '\0');
  compress(reinterpret_cast<Bytef*>(bytes.data()), &size, as_bytes(text).data(), text.size());
  return bytes.substr(0, size);
}

std::string raw_profile(const std::string& tiff) {
  std::string text = fmt::format("\nexif\n{:8}\n", tiff.size());
  for (const uint8_t byte : as_bytes(tiff)) text += fmt::format("{:02x}", byte);
  return text + "\n";
}

std::vector<std::string> files_turned(int value) {
  const std::string attribute = fmt::format("<x tiff:Orientation=\"{}\"/>", value);
  const std::string element = fmt::format("<tiff:Orientation>{}</tiff:Orientation>", value);
  return {
      jpeg(exif_segment(exif(value))),
      jpeg("junk\xff\xff" + exif_segment(exif(value, false, 4))),
      jpeg(exif_segment(exif(value).substr(0, 15)) + exif_segment(exif(value).substr(15))),
      jpeg(xmp_segment(attribute) + exif_segment(exif(3, true, 2, 0x101))),
      png(chunk("eXIf", exif(value, false))),
      png(chunk("zTXt", "Raw profile type exif\0\0"s + deflated(raw_profile(exif(value))))),
      png(chunk("iTXt", "XML:com.adobe.xmp\0\0\0\0\0"s + element)),
      png(chunk("iTXt", "XML:com.adobe.xmp\0\1\0en\0\0"s + deflated(element))),
      webp("EXIF", exif(value, true, 4), 8),
      webp("EXIF", "Exif\0\0"s + exif(value), 8),
      webp("XMP ", attribute, 4),
  };
}

// On a buffer of the exact size, so that a sanitizer sees any read past it.
int orientation(const std::string& file) { return exif_orientation(Bytes(as_bytes(file)).view()); }

TEST(Exif, IsFoundWhereverAFormatKeepsIt) {
  for (int value = 0; value <= 9; ++value) {
    int place = 0;
    for (const std::string& file : files_turned(value)) {
      EXPECT_EQ(orientation(file), value >= 1 && value <= 8 ? value : 1) << "place " << place;
      ++place;
    }
  }
}

TEST(Exif, OutranksXmp) {
  const std::string xmp = xmp_segment("tiff:Orientation=\"3\"");
  EXPECT_EQ(orientation(jpeg(exif_segment(exif(6)) + xmp)), 6);
  EXPECT_EQ(orientation(jpeg(exif_segment(exif(0)) + xmp)), 1);
}

TEST(Exif, ThatHoldsTheTagTwiceDependsOnTheRule) {
  for (int first = 1; first <= 8; ++first) {
    for (int last = 1; last <= 8; ++last) {
      const auto entry = [](int value) {
        return number(0x112, 2) + number(3, 2) + number(1, 4) + number(value, 2) + "\0\0"s;
      };
      const std::string tiff = "MM\0*"s + number(8, 4) + number(2, 2) + entry(first) + entry(last);
      const int found = orientation(jpeg(exif_segment(tiff)));
      EXPECT_TRUE(is_exif_orientation(found));
      EXPECT_EQ(orientation_under(PillowRule::k11, found), last);
      EXPECT_EQ(orientation_under(PillowRule::k12, found), last);
      EXPECT_EQ(orientation_under(PillowRule::k13, found), first);
    }
  }
  for (const int value : {-1, 0, 9, 0x10, 0x19, 0x33, 0x91})
    EXPECT_FALSE(is_exif_orientation(value));
}

TEST(Exif, IsNotTakenFromOtherPlaces) {
  EXPECT_EQ(orientation(jpeg("") + exif_segment(exif(6))), 1);
  EXPECT_EQ(orientation(jpeg(segment('\xe2', jpeg(exif_segment(exif(6)))))), 1);
  EXPECT_EQ(orientation(png("") + chunk("eXIf", exif(6))), 1);
  EXPECT_EQ(orientation(webp("EXIF", exif(6), 0)), 1);
  EXPECT_EQ(orientation(exif(6)), 1);
}

TEST(Exif, SurvivesDamage) {
  Random random(Key(1));
  for (const std::string& file : files_turned(6)) {
    for (size_t i = 0; i < file.size(); ++i) {
      const int when_cut = orientation(file.substr(0, i));
      EXPECT_TRUE(when_cut == 1 || when_cut == 6);
      std::string changed = file;
      changed[i] = static_cast<char>(random.chance(0.5) ? 255 : random.below(256));
      const int when_changed = orientation(changed);
      EXPECT_TRUE(when_changed >= 1 && when_changed <= 8);
    }
  }
}

TEST(Exif, OfRealFilesIsTheNumberInTheirNames) {
  const std::filesystem::path folder = "../shared/data/formats/orientation";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "needs " << folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".tif") continue;
    Bytes file;
    read_file(system_files(), entry.path(), 1 << 24, file);
    EXPECT_EQ(exif_orientation(file.view()), entry.path().stem().string().back() - '0')
        << entry.path();
  }
}

}  // namespace
}  // namespace stoker

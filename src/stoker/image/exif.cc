#include "stoker/image/exif.h"

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stoker/image/format.h"
#include "stoker/image/pillow.h"
#include "stoker/image/source.h"
#include "stoker/text/integer_in.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifPrefix = "Exif\0\0"sv;
constexpr size_t kNowhere = std::string_view::npos;

struct Metadata {
  std::string exif;
  std::string xmp;
};

// As much of the range as exists.
std::string_view slice(std::string_view text, uint64_t offset, uint64_t size = kNowhere) {
  return offset < text.size() ? text.substr(offset, size) : std::string_view();
}

// What follows the first `separator`.
std::string_view after(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  return at == kNowhere ? std::string_view() : text.substr(at + 1);
}

uint32_t number(std::string_view bytes, bool big_endian) {
  uint32_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

Metadata jpeg_metadata(std::string_view file) {
  constexpr std::string_view kXmpPrefix = "http://ns.adobe.com/xap/1.0/\0"sv;
  constexpr uint8_t kApp1 = 0xe1;
  constexpr uint8_t kStartOfScan = 0xda;
  Metadata found;
  for (size_t at = file.find('\xff'); at < file.size() - 1; at = file.find('\xff', at)) {
    const auto marker = static_cast<uint8_t>(file[++at]);
    if (marker == kStartOfScan) break;
    const bool has_length = marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd9);
    if (!has_length) continue;
    const uint32_t length = std::max(number(slice(file, at + 1, 2), true), 2U);
    const std::string_view content = slice(file, at + 3, length - 2);
    if (marker == kApp1 && content.starts_with(kExifPrefix)) {
      found.exif += content.substr(kExifPrefix.size());  // long EXIF spans segments
    } else if (marker == kApp1 && content.starts_with(kXmpPrefix)) {
      found.xmp = content.substr(kXmpPrefix.size());
    }
    at += 1 + length;
  }
  return found;
}

// Empty if it is damaged, or longer than Pillow accepts.
std::string inflated(std::string_view compressed) {
  uLongf size = 1 << 20;
  std::string text(size, '\0');
  const int status = ::uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                                  as_bytes(compressed).data(), compressed.size());
  text.resize(status == Z_OK ? size : 0);
  return text;
}

struct PngChunk {
  std::string_view type;
  std::string_view content;
};

std::string png_text(const PngChunk& text_chunk) {
  const auto [type, chunk] = text_chunk;
  if (type.empty()) return {};
  const std::string_view rest = after(chunk, '\0');
  if (type == "tEXt") return std::string(rest);
  if (type == "zTXt") return inflated(slice(rest, 1));
  const std::string_view text = after(after(slice(rest, 2), '\0'), '\0');
  return rest.starts_with('\0') ? std::string(text) : inflated(text);
}

// ImageMagick's way to keep EXIF in a PNG: three lines of heading, then hexadecimal digits.
std::string from_raw_profile(std::string_view text) {
  std::string digits(after(after(after(text, '\n'), '\n'), '\n'));
  std::erase_if(digits, [](char c) { return c == '\n' || c == ' '; });
  std::string bytes;
  for (size_t i = 0; i + 2 <= digits.size(); i += 2) {
    const auto byte = integer_in<uint8_t>(std::string_view(digits).substr(i, 2), 16);
    if (!byte) return {};
    bytes += static_cast<char>(*byte);
  }
  return bytes;
}

Metadata png_metadata(std::string_view file) {
  Metadata found;
  // Only the last of each counts. Inflating all could take minutes.
  PngChunk xmp;
  PngChunk raw_profile;
  for (uint64_t at = 8; at < file.size();) {
    const uint64_t length = number(slice(file, at, 4), true);
    const std::string_view type = slice(file, at + 4, 4);
    const std::string_view chunk = slice(file, at + 8, length);
    if (type == "IEND" || (type == "IDAT" && !found.exif.empty())) break;
    if (type == "eXIf") found.exif = chunk;
    if (type == "tEXt" || type == "zTXt" || type == "iTXt") {
      if (chunk.starts_with("XML:com.adobe.xmp\0"sv)) xmp = {type, chunk};
      if (chunk.starts_with("Raw profile type exif\0"sv)) raw_profile = {type, chunk};
    }
    at += 12 + length;
  }
  found.xmp = png_text(xmp);
  if (found.exif.empty()) found.exif = from_raw_profile(png_text(raw_profile));
  return found;
}

Metadata webp_metadata(std::string_view file) {
  Metadata found;
  if (slice(file, 12, 4) != "VP8X") return found;
  // libwebp ignores a chunk that the header does not announce.
  const uint32_t announced = number(slice(file, 20, 1), false);
  for (uint64_t at = 12; at < file.size();) {
    const std::string_view type = slice(file, at, 4);
    const uint64_t length = number(slice(file, at + 4, 4), false);
    const std::string_view chunk = slice(file, at + 8, length);
    if (type == "EXIF" && (announced & 8) != 0 && found.exif.empty()) found.exif = chunk;
    if (type == "XMP " && (announced & 4) != 0 && found.xmp.empty()) found.xmp = chunk;
    at += 8 + round_up(length, 2);
  }
  return found;
}

struct OrientationTags {
  uint32_t first;
  uint32_t last;
};

// EXIF is a TIFF file; the orientation is an entry of its first directory.
std::optional<OrientationTags> orientation_in_exif(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr size_t kEntrySize = 12;
  while (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  const bool big_endian = tiff.starts_with("MM\0*"sv);
  if (!big_endian && !tiff.starts_with("II*\0"sv)) return std::nullopt;
  const auto field = [&](uint64_t at, size_t size) {
    return number(slice(tiff, at, size), big_endian);
  };

  std::optional<OrientationTags> tags;
  const uint64_t directory = field(4, 4);
  const uint64_t end =
      std::min<uint64_t>(directory + 2 + field(directory, 2) * kEntrySize, tiff.size());
  for (uint64_t at = directory + 2; at + kEntrySize <= end; at += kEntrySize) {
    const uint32_t type = field(at + 2, 2);
    const uint64_t count = field(at + 4, 4);
    if (field(at, 2) != kOrientationTag || count == 0) continue;
    const bool is_short = type == 3 || type == 8;
    const bool is_long = type == 4 || type == 9;
    const size_t width = is_short ? 2 : 4;
    const uint64_t value_at = count * width <= 4 ? at + 8 : field(at + 8, 4);
    const uint32_t value = is_short || is_long ? field(value_at, width) : 0;
    tags = {tags ? tags->first : value, value};
  }
  return tags;
}

uint32_t orientation_in_xmp(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = xmp.find(kName); at != kNowhere; at = xmp.find(kName, at + 1)) {
    const std::string_view rest = xmp.substr(at + kName.size());
    if (!rest.starts_with("=\"") && !rest.starts_with('>')) continue;
    const std::string_view digit = slice(rest, rest.starts_with('>') ? 1 : 2, 1);
    if (!digit.empty() && digit[0] >= '0' && digit[0] <= '9') return digit[0] - '0';
  }
  return 0;
}

bool names_a_turn(int64_t value) { return value >= 1 && value <= 8; }

int turn_or_upright(uint32_t value) { return names_a_turn(value) ? static_cast<int>(value) : 1; }

Metadata metadata_of(ByteView file) {
  switch (format_of(file)) {
    case Format::kJpeg:
      return jpeg_metadata(as_text(file));
    case Format::kPng:
      return png_metadata(as_text(file));
    case Format::kWebp:
      return webp_metadata(as_text(file));
    default:
      return {};
  }
}

}  // namespace

int exif_orientation(ByteView file) {
  if (format_of(file) == Format::kAvif) {
    try {
      return orientation_by_pillow(file);
    } catch (const ImageError&) {
      return 1;
    }
  }
  const Metadata metadata = metadata_of(file);
  const std::optional<OrientationTags> tags = orientation_in_exif(metadata.exif);
  if (!tags) return turn_or_upright(orientation_in_xmp(metadata.xmp));
  const int first = turn_or_upright(tags->first);
  const int last = turn_or_upright(tags->last);
  return first == last ? last : 16 * first + last;
}

bool is_exif_orientation(int found) {
  const int first = found / 16;
  const int last = found % 16;
  return names_a_turn(last) && (first == 0 || (names_a_turn(first) && first != last));
}

int orientation_under(PillowRule rule, int found) {
  return rule == PillowRule::k13 && found >= 16 ? found / 16 : found % 16;
}

}  // namespace stoker

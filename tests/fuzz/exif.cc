// The orientation, in each place where JPEG, PNG and WebP keep it.
#include "stoker/image/exif.h"

#include <fmt/format.h>
#include <zlib.h>

#include "promises.h"
#include "stoker/image/format.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

using namespace std::string_literals;

std::string big_endian(size_t value, int size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(value >> (8 * size));
  return bytes;
}

std::string in_jpeg(const std::string& content) {
  return "\xff\xd8\xff\xe1" + big_endian(content.size() + 2, 2) + content + "\xff\xda";
}

std::string in_png(const std::string& type, const std::string& content) {
  return "\x89PNG\r\n\x1a\n" + big_endian(content.size(), 4) + type + content + "CRC.\0\0\0\0IEND"s;
}

std::string in_webp(const std::string& type, const std::string& content) {
  std::string size = big_endian(content.size(), 4);
  std::ranges::reverse(size);
  return "RIFFsizeWEBPVP8X\x0a\0\0\0\x0c"s + std::string(9, '\0') + type + size + content;
}

std::string zlib_stream(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string bytes(size, '\0');
  compress(address_in(bytes, 0), &size, as_bytes(text).data(), text.size());
  return bytes.substr(0, size);
}

Seeds files_with_exif(const std::string& tiff, bool also_compressed) {
  std::string profile = fmt::format("\nexif\n{:8}\n", tiff.size());
  for (const uint8_t byte : as_bytes(tiff)) profile += fmt::format("{:02x}", byte);
  const std::string key = "Raw profile type exif\0"s;
  Seeds files = {in_jpeg("Exif\0\0"s + tiff), in_png("eXIf", tiff), in_png("tEXt", key + profile),
                 in_webp("EXIF", tiff)};
  if (also_compressed) files.push_back(in_png("zTXt", key + '\0' + zlib_stream(profile)));
  return files;
}

Seeds files_with_xmp(const std::string& xmp, bool also_compressed) {
  const std::string key = "XML:com.adobe.xmp\0"s;
  Seeds files = {in_jpeg("http://ns.adobe.com/xap/1.0/\0"s + xmp),
                 in_png("iTXt", key + "\0\0\0\0"s + xmp), in_webp("XMP ", xmp)};
  if (also_compressed) files.push_back(in_png("iTXt", key + "\1\0en\0\0"s + zlib_stream(xmp)));
  return files;
}

int orientation_of(std::string_view bytes) {
  const std::vector<uint8_t> file = exact(bytes);
  if (format_of(file) == Format::kAvif) return 1;  // Pillow's work
  const int orientation = exif_orientation(file);
  expect(is_exif_orientation(orientation), "a pack's index accepts every orientation");
  for (const PillowRule rule : {PillowRule::k12, PillowRule::k13}) {
    const int turn = orientation_under(rule, orientation);
    expect(turn >= 1 && turn <= 8, "an orientation is from 1 to 8");
  }
  return orientation;
}

void exif_file(Input& in) { orientation_of(in.rest()); }

void exif_metadata(Input& in) {
  const bool also_compressed = in.rarely();
  const std::string content(in.take(60'000));
  for (const auto wrap : {files_with_exif, files_with_xmp}) {
    const Seeds files = wrap(content, also_compressed);
    const int first = orientation_of(files[0]);
    for (const std::string& file : files) {
      expect(orientation_of(file) == first, "metadata means the same in every format");
    }
  }
}

Seeds metadata_seeds() {
  return {"\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"s,
          "\xffII*\0\x08\0\0\0\1\0\x12\x01\4\0\2\0\0\0\x16\0\0\0\3\0\0\0\0\0\0\0"s,
          "\0<x tiff:Orientation=\"5\"/>"s, "\xff<tiff:Orientation>8</tiff:Orientation>"};
}

Seeds exif_file_seeds() {
  Seeds seeds;
  for (const std::string& metadata : metadata_seeds()) {
    const auto wrap = metadata[1] == '<' ? files_with_xmp : files_with_exif;
    for (std::string& file : wrap(metadata.substr(1), true)) seeds.push_back(std::move(file));
  }
  return seeds;
}

}  // namespace

Target exif_target() {
  return {"exif",
          {{"file", exif_file, exif_file_seeds}, {"metadata", exif_metadata, metadata_seeds}}};
}

}  // namespace stoker::fuzz

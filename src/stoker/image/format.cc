#include "stoker/image/format.h"

#include <array>

namespace stoker {

Format format_of(ByteView file) {
  using namespace std::string_view_literals;
  const std::string_view text = as_text(file);
  const auto has = [text](size_t offset, std::string_view magic) {
    return offset <= text.size() && text.substr(offset).starts_with(magic);
  };
  if (has(0, "\x89STL")) return Format::kTiles;
  if (has(0, "\xff\xd8\xff")) return Format::kJpeg;
  if (has(0, "\x89PNG\r\n\x1a\n")) return Format::kPng;
  if (has(0, "RIFF") && has(8, "WEBP")) return Format::kWebp;
  if (has(0, "BM")) return Format::kBmp;
  if (has(0, "GIF87a") || has(0, "GIF89a")) return Format::kGif;
  // Pillow also takes the last two, in which the number has the wrong byte order.
  for (const auto magic : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv, "II\0*"sv, "MM*\0"sv}) {
    if (has(0, magic)) return Format::kTiff;
  }
  if (has(4, "ftypavif") || has(4, "ftypavis")) return Format::kAvif;
  // HEIC shares these brands. The list of compatible ones tells them apart.
  if ((has(4, "ftypmif1") || has(4, "ftypmsf1")) &&
      text.substr(0, file[3]).find("avi") != std::string_view::npos) {
    return Format::kAvif;
  }
  if (text.size() > 2 && text[0] == 'P' && "123456f"sv.find(text[1]) != std::string_view::npos &&
      " \t\r\n"sv.find(text[2]) != std::string_view::npos) {
    return Format::kPnm;
  }
  return Format::kUnknown;
}

std::string_view extension_of(Format format) {
  constexpr std::array<std::string_view, 10> kExtensions = {"",    "tiles", "jpg",  "png", "webp",
                                                            "bmp", "gif",   "tiff", "pnm", "avif"};
  return kExtensions[static_cast<size_t>(format)];
}

std::string_view name_of(Format format) {
  constexpr std::array<std::string_view, 10> kNames = {"unknown", "tiles", "JPEG", "PNG", "WebP",
                                                       "BMP",     "GIF",   "TIFF", "PNM", "AVIF"};
  return kNames[static_cast<size_t>(format)];
}

}  // namespace stoker

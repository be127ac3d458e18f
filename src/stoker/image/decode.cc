#include "stoker/image/decode.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/image/decoders.h"
#include "stoker/image/format.h"
#include "stoker/image/pillow.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

[[noreturn]] void refuse_unknown(ByteView file) {
  if (file.empty()) throw ImageError("is empty (a failed download or copy?)");
  if (file.size() >= 12 && as_text(file).substr(4).starts_with("ftyphei")) {
    throw ImageError("is a HEIC image, which Pillow does not read either: convert it to JPEG");
  }
  const std::string_view start = as_text(file).substr(0, 9);
  const bool is_markup = start.starts_with('<') || start.starts_with('{');
  throw ImageError(fmt::format("is not an image: it starts with \"{}\"{}", printable(start),
                               is_markup ? " (a failed download?)" : ""));
}

}  // namespace

std::unique_ptr<Source> open_image(ByteView file) {
  switch (format_of(file)) {
    case Format::kTiles:
      return open_tiles(file);
    case Format::kJpeg:
      return open_jpeg(file);
    case Format::kPng:
      return open_png(file);
    case Format::kWebp:
      return open_webp(file);
    case Format::kUnknown:
      refuse_unknown(file);
    default:
      return source_of(decode_with_pillow(file), 3);
  }
}

}  // namespace stoker

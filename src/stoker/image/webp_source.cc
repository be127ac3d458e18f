#include <fmt/format.h>
#include <webp/demux.h>

#include "stoker/image/decoders.h"

namespace stoker {

// Pillow reads still images through the animation decoder too. It places a frame on its canvas.
std::unique_ptr<Source> open_webp(ByteView file) {
  const uint64_t whole = uint64_t{load<uint32_t>(file.data() + 4)} + 8;
  if (whole > file.size()) {
    throw ImageError(fmt::format(
        "is cut short: the WebP has {} of its {} bytes (an unfinished copy?)", file.size(), whole));
  }
  constexpr const char* kBadHeader = "is a damaged WebP: libwebp cannot read its headers";
  Size size;
  if (WebPGetInfo(file.data(), file.size(), &size.width, &size.height) == 0) {
    throw ImageError(kBadHeader);
  }
  check_pixel_count(size.width, size.height);

  const WebPData data = {file.data(), file.size()};
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0) throw ImageError(kBadHeader);
  size = {static_cast<int>(info.canvas_width), static_cast<int>(info.canvas_height)};

  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    throw ImageError("is a damaged WebP: libwebp cannot decode its pixels");
  }
  return source_of(Image::from_interleaved(rgba, size, 3, 4), 3);
}

}  // namespace stoker

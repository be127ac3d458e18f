// Our ways to decode a JPEG, held against libjpeg's plainest.
#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>

#include "pictures.h"
#include "promises.h"
#include "stoker/image/decode.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"

namespace stoker::fuzz {
namespace {

// What libjpeg makes of a whole file.
class Reference {
 public:
  explicit Reference(ByteView file) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = &escape_;
    errors_.output_message = [](j_common_ptr) {};
    errors_.error_exit = [](j_common_ptr info) {
      // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
      std::longjmp(*static_cast<std::jmp_buf*>(info->client_data), 1);
    };
    jpeg_create_decompress(&info_);
    if (setjmp(escape_) == 0) decode(file);  // NOLINT(modernize-avoid-setjmp-longjmp)
    jpeg_destroy_decompress(&info_);
  }

  bool is_large = false;
  bool is_cmyk = false;
  bool has_pixels = false;
  bool is_sound = false;  // it has reached the end without a warning
  test::Pixels pixels;

 private:
  void decode(ByteView file) {
    jpeg_mem_src(&info_, file.data(), file.size());
    jpeg_read_header(&info_, TRUE);
    pixels.size = {static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)};
    is_large = pixels.size.area() > kMostDecodedPixels;
    is_cmyk = info_.num_components == 4;
    if (is_large || is_cmyk) return;
    info_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info_);
    pixels.bytes.resize(pixels.size.area() * 3);
    for (size_t y = 0; y < info_.output_height; ++y) {
      uint8_t* row = &pixels.bytes[y * info_.output_width * 3];
      jpeg_read_scanlines(&info_, &row, 1);
    }
    has_pixels = true;
    jpeg_finish_decompress(&info_);
    is_sound = errors_.num_warnings == 0;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

void jpeg_bytes(Input& in) {
  const Reading reading(in);
  const std::vector<uint8_t> file = exact(in.rest());
  if (format_of(file) != Format::kJpeg) return;
  const Reference reference(file);
  if (reference.is_large) return;

  std::optional<test::Pixels> part;
  std::optional<test::Pixels> whole;
  accepts<ImageError>([&] {
    const std::unique_ptr<Source> source = open_image(file);
    part = reading.read(*source, reading.box_in(source->size()));
    whole = reading.read(*source, Box::of(source->size()));
  });
  if (whole) {
    expect(reference.is_cmyk || (reference.has_pixels && whole == reference.pixels),
           "a JPEG has libjpeg's pixels");
    expect(part == part_of(*whole, reading.box_in(whole->size)),
           "a box has the pixels that the whole image has there");
  }
  expect(whole || !reference.is_sound, "a sound JPEG is decoded");

  if (Bytes encoded; encode_tiles(file, encoded)) {
    expect(reference.is_sound, "only a sound JPEG becomes tiles");
    expect(reading.read(*open_image(encoded.view()), Box::of(whole->size)) == whole,
           "tiles have their JPEG's pixels");
  }
}

Seeds jpeg_seeds() {
  Seeds seeds = sample_jpegs();
  for (std::string& seed : seeds) seed.insert(0, Reading::seed());
  return seeds;
}

}  // namespace

Target jpeg_target() { return {"jpeg", {{"bytes", jpeg_bytes, jpeg_seeds}}}; }

}  // namespace stoker::fuzz

#include "support/test_images.h"

#include <cstdio>

#include <jpeglib.h>
#include <png.h>

#include <algorithm>
#include <cstdlib>

#include "stoker/base/error.h"
#include "stoker/math/random.h"

namespace stoker::test {

Pixels draw(Size size, uint64_t seed, int channels) {
  Pixels pixels = {size, channels, {}};
  pixels.bytes.reserve(size.area() * channels);
  const Key key(seed);
  Random noise(key);
  const int patch = noise.between(5, 70);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      const uint64_t style = key.child(x / patch).child(y / patch).bits();
      const uint64_t grain = noise.bits();
      for (int c = 0; c < channels; ++c) {
        const auto base = static_cast<int>(style >> (8 * c + 8) & 255);
        const auto speck = static_cast<int>(grain >> (8 * c) & 255);
        const int values[] = {base, base + x % patch - y % patch, base + speck / 8 - 16,
                              base < 128 ? 0 : 255, style % 3 == 0 ? speck : base};
        pixels.bytes.push_back(static_cast<uint8_t>(std::clamp(values[style % 5], 0, 255)));
      }
    }
  }
  return pixels;
}

Bytes encode_jpeg(const Pixels& pixels, const JpegOptions& options) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* memory = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &memory, &size);
  info.image_width = pixels.size.width;
  info.image_height = pixels.size.height;
  info.input_components = pixels.channels;
  info.in_color_space = pixels.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, options.quality, TRUE);
  info.comp_info[0].h_samp_factor = options.luma_x;
  info.comp_info[0].v_samp_factor = options.luma_y;
  info.restart_interval = options.restart_interval;
  info.optimize_coding = options.own_codes ? TRUE : FALSE;
  if (options.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  for (size_t y = 0; y < info.image_height; ++y) {
    auto* row = const_cast<uint8_t*>(&pixels.bytes[y * pixels.size.width * pixels.channels]);
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  Bytes file(ByteView(memory, size));
  std::free(memory);
  return file;
}

Bytes encode_png(const Pixels& pixels) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = pixels.size.width;
  image.height = pixels.size.height;
  image.format = pixels.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  Bytes file(size);
  ensure(png_image_write_to_memory(&image, file.data(), &size, 0, pixels.bytes.data(), 0,
                                   nullptr) != 0,
         "libpng cannot write a test image");
  file.resize(size);
  return file;
}

Bytes make_jpeg(Size size, uint64_t seed) { return encode_jpeg(draw(size, seed)); }

Bytes make_png(Size size, uint64_t seed) { return encode_png(draw(size, seed)); }

Pixels decode_with_libjpeg(ByteView jpeg) {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  errors.output_message = [](j_common_ptr) {};
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, jpeg.data(), jpeg.size());
  jpeg_read_header(&info, TRUE);
  info.out_color_space = JCS_RGB;
  jpeg_start_decompress(&info);
  Pixels pixels;
  pixels.size = {static_cast<int>(info.output_width), static_cast<int>(info.output_height)};
  pixels.bytes.resize(pixels.size.area() * 3);
  for (size_t y = 0; y < info.output_height; ++y) {
    uint8_t* row = &pixels.bytes[y * info.output_width * 3];
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_destroy_decompress(&info);
  return pixels;
}

}  // namespace stoker::test

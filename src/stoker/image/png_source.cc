#include <fmt/format.h>
#include <png.h>

#include <array>
#include <cstdio>
#include <new>

#include "stoker/image/decoders.h"

namespace stoker {
namespace {

class PngReader {
 public:
  explicit PngReader(ByteView file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) {
      png_destroy_read_struct(&png_, nullptr, nullptr);
      throw std::bad_alloc();
    }
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Image decode() {
    run([this] { read_header(); });
    const png_uint_32 width = png_get_image_width(png_, info_);
    const png_uint_32 height = png_get_image_height(png_, info_);
    check_pixel_count(width, height);

    int passes = 0;
    run([&] {
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const int channels = png_get_channels(png_, info_);
    const size_t stride = png_get_rowbytes(png_, info_);
    Bytes pixels(stride * height);
    run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (size_t y = 0; y < height; ++y) png_read_row(png_, pixels.data() + y * stride, nullptr);
      }
    });
    const Size size = {static_cast<int>(width), static_cast<int>(height)};
    return Image::from_interleaved(pixels.data(), size, channels, channels);
  }

 private:
  // Like Pillow, this drops alpha, ignores gamma and profiles, and keeps the high byte of 16.
  // Pillow clips 16-bit grey instead, which turns nearly every pixel white.
  void read_header() {
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    // Some encoders state too small a window, which Pillow does not mind.
    png_set_option(png_, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
  }

  // `calls` is left by longjmp, so it may own nothing with a destructor.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {  // NOLINT(modernize-avoid-setjmp-longjmp)
      throw ImageError(
          ran_out_ ? "is cut short: the PNG ends before its last pixel (an unfinished copy?)"
                   : fmt::format("is a damaged PNG: {}", message_.data()));
    }
    calls();
  }

  static void on_read(png_structp png, png_bytep to, size_t count) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    self.ran_out_ = count > self.rest_.size();
    if (self.ran_out_) png_error(png, "");
    if (count > 0) std::memcpy(to, self.rest_.data(), count);
    self.rest_ = self.rest_.subspan(count);
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::snprintf(self.message_.data(), self.message_.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  ByteView rest_;
  bool ran_out_ = false;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

std::unique_ptr<Source> open_png(ByteView file) { return source_of(PngReader(file).decode(), 3); }

}  // namespace stoker

#include "stoker/image/encode.h"

#include <csetjmp>
#include <cstdio>

#include <fmt/format.h>
#include <jpeglib.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <new>
#include <string>

#include "stoker/image/source.h"

namespace stoker {
namespace {

constexpr std::string_view kRawComment = "\n# Stoker\n";

void append_interleaved(const Image& image, Bytes& out) {
  const size_t start = out.size();
  const auto channels = static_cast<size_t>(image.channels());
  out.resize(start + static_cast<size_t>(image.size().area()) * channels);
  uint8_t* to = out.data() + start;
  for (int y = 0; y < image.height(); ++y, to += image.width() * channels) {
    for (int c = 0; c < image.channels(); ++c) {
      const uint8_t* from = image.row(c, y);
      for (int x = 0; x < image.width(); ++x) to[x * channels + c] = from[x];
    }
  }
}

std::string raw_header(Size size, int channels) {
  return fmt::format("P{}{}{} {}\n255\n", channels == 1 ? 5 : 6, kRawComment, size.width,
                     size.height);
}

// libjpeg's compressor. Given a valid image, it can only lack memory.
class JpegWriter {
 public:
  JpegWriter() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(of(info).escape_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
    };
    destination_.init_destination = [](j_compress_ptr info) { of(info).drain(0); };
    destination_.empty_output_buffer = [](j_compress_ptr info) -> boolean {
      return of(info).drain(of(info).buffer_.size()) ? TRUE : FALSE;
    };
    destination_.term_destination = [](j_compress_ptr info) {
      of(info).drain(of(info).buffer_.size() - info->dest->free_in_buffer);
    };
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() { jpeg_destroy_compress(&info_); }

  Bytes write(Bytes& pixels, Size size, int channels, int quality) {
    if (setjmp(escape_) != 0) throw std::bad_alloc();  // NOLINT(modernize-avoid-setjmp-longjmp)
    jpeg_create_compress(&info_);
    info_.dest = &destination_;
    info_.image_width = size.width;
    info_.image_height = size.height;
    info_.input_components = channels;
    info_.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info_);
    jpeg_set_quality(&info_, quality, TRUE);
    info_.optimize_coding = TRUE;
    jpeg_start_compress(&info_, TRUE);
    for (size_t y = 0; y < info_.image_height; ++y) {
      uint8_t* row = pixels.data() + y * size.width * channels;
      jpeg_write_scanlines(&info_, &row, 1);
    }
    jpeg_finish_compress(&info_);
    if (lacks_memory_) throw std::bad_alloc();
    return std::move(file_);
  }

 private:
  template <class Info>
  static JpegWriter& of(Info* info) {
    return *static_cast<JpegWriter*>(info->client_data);
  }

  // No exception may pass through libjpeg.
  bool drain(size_t count) {
    try {
      file_.append(ByteView(buffer_).first(count));
    } catch (const std::bad_alloc&) {
      lacks_memory_ = true;
    }
    destination_.next_output_byte = buffer_.data();
    destination_.free_in_buffer = buffer_.size();
    return !lacks_memory_;
  }

  jpeg_compress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_destination_mgr destination_{};
  std::jmp_buf escape_{};
  std::array<uint8_t, 16384> buffer_{};
  Bytes file_;
  bool lacks_memory_ = false;
};

}  // namespace

Bytes to_jpeg(const Image& image, int quality) {
  ensure(std::max(image.width(), image.height()) <= kMaxJpegSide, "an image is too long for JPEG");
  Bytes pixels;
  append_interleaved(image, pixels);
  return JpegWriter().write(pixels, image.size(), image.channels(), quality);
}

Bytes to_png(const Image& image) {
  Bytes pixels;
  append_interleaved(image, pixels);
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.width = image.width();
  header.height = image.height();
  header.format = image.channels() == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  Bytes file(size);
  if (png_image_write_to_memory(&header, file.data(), &size, 0, pixels.data(), 0, nullptr) == 0) {
    throw ImageError(fmt::format("cannot be written as a PNG: {}", header.message));
  }
  return Bytes(file.view().first(size));
}

Bytes to_raw(const Image& image) {
  Bytes file(as_bytes(raw_header(image.size(), image.channels())));
  append_interleaved(image, file);
  return file;
}

bool is_raw(ByteView file) {
  const std::string_view text = as_text(file);
  return (text.starts_with("P5") || text.starts_with("P6")) &&
         text.substr(2).starts_with(kRawComment);
}

Image from_raw(ByteView file) {
  const std::string_view text = as_text(file);
  const int channels = text.starts_with("P5") ? 1 : 3;
  Size size;
  if (is_raw(file)) {
    const char* end = text.data() + text.size();
    const char* gap = std::from_chars(text.data() + 2 + kRawComment.size(), end, size.width).ptr;
    if (gap != end) std::from_chars(gap + 1, end, size.height);
  }
  check_pixel_count(size.width, size.height);
  const std::string header = raw_header(size, channels);
  if (!text.starts_with(header) ||
      file.size() != header.size() + static_cast<size_t>(size.area()) * channels) {
    throw ImageError("does not hold the pixels that its header states");
  }
  return Image::from_interleaved(file.data() + header.size(), size, channels, channels);
}

}  // namespace stoker

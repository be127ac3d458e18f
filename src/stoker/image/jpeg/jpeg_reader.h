// libjpeg's decompressor over bytes in memory, with its errors as exceptions.
#pragma once

#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>

#include "stoker/base/bytes.h"
#include "stoker/image/geometry.h"

namespace stoker {

class JpegReader {
 public:
  // Reads the header. `file` must outlive the reader. Throws ImageError.
  explicit JpegReader(ByteView file);
  ~JpegReader();
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  jpeg_decompress_struct& info() { return info_; }
  const jpeg_decompress_struct& info() const { return info_; }

  // The first scan's data, and all that follows it.
  ByteView after_header() const { return file_.subspan(header_bytes_); }

  // In a scan of all components: an MCU's pixels, and its blocks of one component.
  Size mcu_size() const;
  Size blocks_in_mcu(int component) const;

  // Runs `calls` into libjpeg. It is left by longjmp, so it may own nothing with a destructor.
  // Throws ImageError for libjpeg's errors, and for those of its warnings that mean lost pixels.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(escape_) != 0) fail();  // NOLINT(modernize-avoid-setjmp-longjmp)
    calls(&info_);
  }

  // Whether libjpeg has warned of something harmless, such as stray bytes.
  bool warned() const { return errors_.num_warnings > 0; }

  // Whether libjpeg guesses coefficients that a progressive file leaves out. Known once all scans
  // are read.
  bool smooths() const;

  // Whether an end marker follows the header. A file without one is probably cut short.
  bool has_end_marker() const;

 private:
  [[noreturn]] static void on_error(j_common_ptr info);
  static void on_message(j_common_ptr info, int level);
  static void on_progress(j_common_ptr info);
  [[noreturn]] void fail();

  ByteView file_;
  bool had_filler_;  // zeros that followed file_
  size_t header_bytes_ = 0;
  bool ran_out_ = false;
  // Without that, running out of bytes may lose pixels with no other sign.
  bool notices_missing_data_ = false;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace stoker

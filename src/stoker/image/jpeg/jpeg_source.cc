#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "stoker/image/decoders.h"
#include "stoker/image/jpeg/jpeg_reader.h"
#include "stoker/image/jpeg/jpeg_scan.h"
#include "stoker/image/jpeg/jpeg_tiling.h"
#include "stoker/image/jpeg/scan_bands.h"
#include "stoker/image/ops/shuffle.h"

namespace stoker {
namespace {

// Pillow's arithmetic, in place. It takes every CMYK file for Adobe's, whose values are inverted.
void cmyk_to_rgb(uint8_t* row, size_t pixels) {
  for (size_t x = 0; x < pixels; ++x) {
    const int light = row[4 * x + 3];
    for (size_t c = 0; c < 3; ++c) {
      const int product = (255 - row[4 * x + c]) * light + 128;
      row[3 * x + c] = static_cast<uint8_t>(light - (((product >> 8) + product) >> 8));
    }
  }
}

// libjpeg upsamples chroma as if the columns that it decodes were the whole image. A pixel of
// margin keeps that from showing, and below five columns it would switch to another filter.
Box with_margin(Box box, int image_width) {
  int left = std::max(box.left - 1, 0);
  const int right = std::min(std::max(box.right() + 1, left + 5), image_width);
  left = std::max(std::min(left, right - 5), 0);
  return {left, box.top, right - left, box.height};
}

class JpegSource final : public Source {
 public:
  explicit JpegSource(ByteView file) : file_(file), unused_(std::make_unique<JpegReader>(file)) {
    const jpeg_decompress_struct& info = unused_->info();
    size_ = {static_cast<int>(info.image_width), static_cast<int>(info.image_height)};
    components_ = info.num_components;
    if (components_ != 1 && components_ != 3 && components_ != 4) {
      throw ImageError(fmt::format("is a JPEG of {} components, not 1, 3 or 4", components_));
    }
    // Otherwise a cut file would fail only for the crops that reach the cut.
    if (!unused_->has_end_marker()) read_and_discard(*this);
  }

  Size size() const override { return size_; }
  int stored_channels() const override { return components_ == 1 ? 1 : 3; }
  void check_whole_file() override { checks_whole_file_ = true; }

  void read(Box box, BandSink& sink) override {
    if (!unused_) unused_ = std::make_unique<JpegReader>(file_);
    const ScanProgress progress = read_scan(*unused_, box, checks_whole_file_, sink);
    if (progress.is_done) return;
    if (progress.next_row < box.bottom()) {
      read_with_libjpeg({box.left, progress.next_row, box.width, box.bottom() - progress.next_row},
                        &sink);
    } else {
      read_with_libjpeg({0, 0, 1, 1}, nullptr);  // for its verdict on the rest of the file
    }
  }

 private:
  void read_with_libjpeg(Box box, BandSink* sink) {
    const auto reader = std::move(unused_);
    const Box decoded = start(*reader, box);

    const auto channels = static_cast<size_t>(stored_channels());
    const size_t skipped = static_cast<size_t>(box.left - decoded.left) * channels;
    const size_t lines = round_up(static_cast<size_t>(box.width) * channels, kTransposeBytes);
    const size_t stride =
        round_up(static_cast<size_t>(decoded.width * components_) + kTransposeBytes, 64);
    thread_local Bytes rows;
    thread_local Bytes columns;
    rows.reset(stride * kBandRows);
    columns.reset(lines * kBandRows);

    for (int top = decoded.top; top < box.bottom(); top += kBandRows) {
      const int count = std::min(kBandRows, box.bottom() - top);
      read_rows(*reader, rows.data(), stride, count);
      if (top + count <= box.top || sink == nullptr) continue;
      transpose({rows.data() + skipped, stride}, kBandRows, lines, {columns.data(), kBandRows});
      sink->write({columns.data(), top});
    }
    if (checks_whole_file_) read_to_end(*reader, rows.data());
  }

  // Skips what it can, and returns the box whose rows come next.
  Box start(JpegReader& reader, Box box) const {
    reader.run([](j_decompress_ptr info) { jpeg_start_decompress(info); });
    // Smoothing looks at neighbouring blocks, and so sees where a crop ends.
    if (reader.smooths()) return {0, 0, size_.width, box.bottom()};
    box = with_margin(box, size_.width);
    auto left = static_cast<JDIMENSION>(box.left);
    auto width = static_cast<JDIMENSION>(box.width);
    const auto top = static_cast<JDIMENSION>(box.top);
    reader.run([&](j_decompress_ptr info) {
      jpeg_crop_scanline(info, &left, &width);
      if (top > 0) jpeg_skip_scanlines(info, top);
    });
    return {static_cast<int>(left), box.top, static_cast<int>(width), box.height};
  }

  void read_rows(JpegReader& reader, uint8_t* to, size_t stride, int count) const {
    std::array<JSAMPROW, kBandRows> rows{};
    for (size_t y = 0; y < rows.size(); ++y) rows[y] = to + y * stride;
    const auto wanted = static_cast<JDIMENSION>(count);
    reader.run([&](j_decompress_ptr info) {
      for (JDIMENSION done = 0; done < wanted;) {
        const JDIMENSION more = jpeg_read_scanlines(info, &rows[done], wanted - done);
        ensure(more > 0, "libjpeg gave no rows");
        done += more;
      }
    });
    if (components_ == 4) {
      for (size_t y = 0; y < wanted; ++y) cmyk_to_rgb(rows[y], reader.info().output_width);
    }
  }

  // Skipping decodes the codes, where damage shows, and no pixels. But libjpeg skips to the very
  // end without looking, so the last row is read.
  static void read_to_end(JpegReader& reader, JSAMPROW row) {
    reader.run([&](j_decompress_ptr info) {
      const JDIMENSION left = info->output_height - info->output_scanline;
      if (left == 0 || jpeg_has_multiple_scans(info)) return;  // All scans were read at the start.
      if (left > 1) jpeg_skip_scanlines(info, left - 1);
      jpeg_read_scanlines(info, &row, 1);
    });
  }

  ByteView file_;
  std::unique_ptr<JpegReader> unused_;  // has read the header and no more; a read uses it up
  Size size_;
  int components_ = 0;
  bool checks_whole_file_ = false;
};

class WholeJpegSource final : public Source {
 public:
  explicit WholeJpegSource(ByteView file) : reader_(file) {}

  bool is_whole() const {
    return !reader_.warned() && JpegScan::suits(reader_) && tiling_of(reader_) &&
           JpegScan::is_whole(reader_);
  }

  Size size() const override {
    const jpeg_decompress_struct& info = reader_.info();
    return {static_cast<int>(info.image_width), static_cast<int>(info.image_height)};
  }
  int stored_channels() const override { return reader_.info().num_components; }

  void read(Box box, BandSink& sink) override {
    if (!read_scan(reader_, box, false, sink).is_done) throw ImageError("has an irregular scan");
  }

 private:
  JpegReader reader_;
};

}  // namespace

std::unique_ptr<Source> open_whole_jpeg(ByteView file) try {
  auto source = std::make_unique<WholeJpegSource>(file);
  return source->is_whole() ? std::move(source) : nullptr;
} catch (const ImageError&) {
  return nullptr;
}

std::unique_ptr<Source> open_jpeg(ByteView file) { return std::make_unique<JpegSource>(file); }

}  // namespace stoker

#include "stoker/image/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/image/ops/shuffle.h"

namespace stoker {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(Image image, int channels)
      : owned_(std::move(image)), image_(owned_), channels_(channels) {}
  explicit MemorySource(Image& borrowed) : image_(borrowed), channels_(borrowed.channels()) {}

  Size size() const override { return image_.size(); }
  int channels() const override { return channels_; }
  int stored_channels() const override { return image_.channels(); }
  Image* pixels() override { return &image_; }

  void read(Box box, BandSink& sink) override {
    const size_t width = round_up(static_cast<size_t>(box.width), kTransposeBytes);
    const size_t column_bytes = static_cast<size_t>(image_.channels()) * kBandRows;
    thread_local Bytes columns;
    thread_local Bytes last_rows;
    columns.reset(width * column_bytes);
    for (int top = box.top; top < box.bottom(); top += kBandRows) {
      for (int c = 0; c < image_.channels(); ++c) {
        ConstLines rows = {image_.row(c, top) + box.left, image_.row_stride()};
        if (top + kBandRows > image_.height()) {
          last_rows.reset(width * kBandRows);
          for (int y = top; y < box.bottom(); ++y) {
            std::memcpy(last_rows.data() + (y - top) * width, image_.row(c, y) + box.left, width);
          }
          rows = {last_rows.data(), width};
        }
        transpose(rows, kBandRows, width, {columns.data() + c * kBandRows, column_bytes});
      }
      sink.write({columns.data(), top});
    }
  }

 private:
  Image owned_;
  Image& image_;
  int channels_;
};

class Discard final : public BandSink {
 public:
  void write(const Band& /*band*/) override {}
};

}  // namespace

void check_pixel_count(int64_t width, int64_t height) {
  if (width <= 0 || height <= 0) throw ImageError("has no pixels: its width or height is 0");
  if (width > kMaxPixels / height) {
    throw ImageError(fmt::format("claims {} by {} pixels, which is over the limit of {} in all",
                                 width, height, kMaxPixels));
  }
  if (std::max(width, height) > kMaxImageSide) {
    throw ImageError(fmt::format("claims {} by {} pixels, which is over the limit of {} a side",
                                 width, height, kMaxImageSide));
  }
}

std::unique_ptr<Source> source_of(Image image, int channels) {
  ensure(channels == 3 || channels == image.channels(), "an image cannot show these channels");
  return std::make_unique<MemorySource>(std::move(image), channels);
}

std::unique_ptr<Source> source_borrowing(Image& image) {
  return std::make_unique<MemorySource>(image);
}

void read_and_discard(Source& source) {
  if (source.pixels() != nullptr) return;
  Discard sink;
  source.read(Box::of(source.size()), sink);
}

}  // namespace stoker

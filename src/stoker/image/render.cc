#include "stoker/image/render.h"

#include <algorithm>

#include "stoker/image/resample.h"

namespace stoker {
namespace {

// The inputs that a run of outputs needs.
Span inputs_of(const Weights& weights, int first, int count) {
  return {weights.spans[first].first, weights.spans[first + count - 1].end};
}

// Passes on rows of the window, which come from the top down.
void deliver(Rows rows, const View& view, RowSink& sink) {
  if (view.flip_y) {
    rows.plane = {rows.plane[rows.count - 1], -rows.plane.stride};
    rows.top = view.window.height - rows.top - rows.count;
  }
  sink.write(rows);
}

// Filters each band horizontally, turns it into rows, and filters those vertically as soon as an
// output has all its inputs. Only the rows that are still needed are kept.
class Resizer final : public BandSink {
 public:
  Resizer(const View& view, int channels, RowSink& sink)
      : view_(view),
        sink_(sink),
        across_(weights_for(view.filter, view.crop.width, view.resized.width)),
        down_(weights_for(view.filter, view.crop.height, view.resized.height)),
        columns_(inputs_of(*across_, view.window.left, view.window.width)),
        rows_(inputs_of(*down_, view.window.top, view.window.height)),
        channels_(channels),
        plane_bytes_(round_up(static_cast<size_t>(view.window.width), kTransposeLines)),
        row_bytes_(plane_bytes_ * channels),
        next_output_(view.window.top) {
    scratch_.columns.reset(row_bytes_ * kBandRows);
    scratch_.rows.reset(row_bytes_ * (down_->longest_span + 2 * kBandRows));
    scratch_.outputs.reset(row_bytes_ * kOutputRows + Bytes::kAlignment);
  }

  // The source's pixels that reach the window.
  Box needed() const {
    return {view_.crop.left + columns_.first, view_.crop.top + rows_.first,
            columns_.end - columns_.first, rows_.end - rows_.first};
  }

  void write(const Band& band) override {
    const int top = band.top - view_.crop.top;
    filter_across(band);
    keep_rows_above(top);
    append_rows(top);
    filter_down(top + kBandRows);
  }

 private:
  // Few, so that the sink's writes to memory overlap with the filtering of the next rows.
  static constexpr int kOutputRows = 2;

  struct Scratch {
    Bytes columns;
    Bytes rows;
    Bytes outputs;
  };

  static Scratch& scratch() {
    thread_local Scratch buffers;
    return buffers;
  }

  int column_bytes() const { return channels_ * kBandRows; }

  void filter_across(const Band& band) {
    Lines outputs = {scratch_.columns.data(), column_bytes()};
    if (view_.flip_x) outputs = {outputs[view_.window.width - 1], -outputs.stride};
    resample(*across_, {.inputs = {band.columns, column_bytes()},
                        .first_input = columns_.first,
                        .outputs = outputs,
                        .first_output = view_.window.left,
                        .output_count = view_.window.width,
                        .line_bytes = static_cast<size_t>(column_bytes())});
  }

  void keep_rows_above(int top) {
    const int first = std::min(down_->spans[next_output_].first, top);
    if (first < top && first > first_row_) {
      std::memmove(scratch_.rows.data(), scratch_.rows.data() + (first - first_row_) * row_bytes_,
                   (top - first) * row_bytes_);
    }
    first_row_ = first;
  }

  void append_rows(int top) {
    const Lines rows = {scratch_.rows.data() + (top - first_row_) * row_bytes_, row_bytes_};
    const int step = kTransposeBytes;
    const int begin = std::max(rows_.first - top, 0) / step * step;
    const int end = round_up(std::min(rows_.end - top, kBandRows), step);
    for (int c = 0; c < channels_; ++c) {
      transpose({scratch_.columns.data() + c * kBandRows + begin, column_bytes()}, plane_bytes_,
                end - begin, {rows[begin] + c * plane_bytes_, rows.stride});
    }
  }

  void filter_down(int rows_end) {
    int end = next_output_;
    while (end < view_.window.bottom() && down_->spans[end].end <= rows_end) ++end;
    while (next_output_ < end) {
      const int count = std::min(end - next_output_, kOutputRows);
      resample(*down_, {.inputs = {scratch_.rows.data(), row_bytes_},
                        .first_input = first_row_,
                        .outputs = {scratch_.outputs.data(), row_bytes_},
                        .first_output = next_output_,
                        .output_count = count,
                        .line_bytes = row_bytes_});
      const ConstLines plane = {scratch_.outputs.data(), row_bytes_};
      deliver({plane, channels_ == 1 ? 0 : plane_bytes_, next_output_ - view_.window.top, count},
              view_, sink_);
      next_output_ += count;
    }
  }

  const View& view_;
  RowSink& sink_;
  Scratch& scratch_ = scratch();
  std::shared_ptr<const Weights> across_;
  std::shared_ptr<const Weights> down_;
  Span columns_;  // of the crop
  Span rows_;
  int channels_;
  size_t plane_bytes_;
  size_t row_bytes_;
  int first_row_ = 0;  // the crop's row that scratch_.rows starts with
  int next_output_;
};

// Pixels that are in memory and keep their size need no bands.
void render_rows(const Image& image, const View& view, RowSink& sink) {
  const Size size = view.window.size();
  const int left = view.crop.left + view.window.left;
  const int top = view.crop.top + view.window.top;
  Rows rows = {
      {image.row(0, top) + left, image.row_stride()}, image.plane_stride(), 0, size.height};
  if (view.flip_x) {
    thread_local Bytes mirrored;
    const auto plane_bytes = static_cast<size_t>(size.area());
    mirrored.reset(plane_bytes * image.channels() + Bytes::kAlignment);
    for (int c = 0; c < image.channels(); ++c) {
      mirror({image.row(c, top) + left, image.row_stride()}, size,
             {mirrored.data() + c * plane_bytes, size.width});
    }
    rows = {{mirrored.data(), size.width}, plane_bytes, 0, size.height};
  }
  if (image.channels() == 1) rows.plane_stride = 0;
  deliver(rows, view, sink);
}

class ImageSink final : public RowSink {
 public:
  explicit ImageSink(Image& image) : image_(image) {}

  void write(const Rows& rows) override {
    for (int c = 0; c < image_.channels(); ++c) {
      for (int y = 0; y < rows.count; ++y) {
        std::memcpy(image_.row(c, rows.top + y), rows.plane[y] + c * rows.plane_stride,
                    image_.width());
      }
    }
  }

 private:
  Image& image_;
};

}  // namespace

void render(Source& source, const View& view, RowSink& sink) {
  if (source.pixels() != nullptr && !view.resizes()) {
    render_rows(*source.pixels(), view, sink);
    return;
  }
  Resizer resizer(view, source.stored_channels(), sink);
  source.read(resizer.needed(), resizer);
}

Image render(Source& source, const View& view, int channels) {
  Image image(view.window.size(), channels);
  ImageSink sink(image);
  render(source, view, sink);
  return image;
}

}  // namespace stoker

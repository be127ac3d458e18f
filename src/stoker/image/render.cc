#include "stoker/image/render.h"

#include <algorithm>

#include "stoker/image/ops/resample.h"
#include "stoker/image/vertical_filter.h"

namespace stoker {
namespace {

// Passes on rows of the window, which come from the top down.
void deliver(Rows rows, const View& view, RowSink& sink) {
  if (view.flip_y) {
    rows.plane = {rows.plane[rows.count - 1], -rows.plane.stride};
    rows.top = view.window.height - rows.top - rows.count;
  }
  sink.write(rows);
}

// Filters each band horizontally, turns it into rows, and filters those vertically.
class Resizer final : public BandSink {
 public:
  Resizer(const View& view, int channels, RowSink& sink)
      : view_(view),
        sink_(sink),
        channels_(channels),
        plane_bytes_(round_up(static_cast<size_t>(view.window.width), kTransposeLines)),
        row_bytes_(plane_bytes_ * channels),
        across_(weights_for(view.filter, view.crop.width, view.resized.width)),
        columns_(inputs_of(*across_, {view.window.left, view.window.right()})),
        down_(view, row_bytes_, scratch_.rows) {
    scratch_.columns.reset(row_bytes_ * kBandRows);
    scratch_.outputs.reset(row_bytes_ * kOutputRows + Bytes::kAlignment);
  }

  // The source's pixels that reach the window.
  Box needed() const {
    const Span rows = down_.inputs();
    return {view_.crop.left + columns_.first, view_.crop.top + rows.first,
            columns_.end - columns_.first, rows.end - rows.first};
  }

  void write(const Band& band) override {
    filter_across(band);
    append_rows(band.top - view_.crop.top);
    filter_down();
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

  void append_rows(int top) {
    const Lines rows = down_.add_band(top);
    const auto [begin, end] = down_.needed_rows();
    for (int c = 0; c < channels_; ++c) {
      transpose({scratch_.columns.data() + c * kBandRows + begin, column_bytes()}, plane_bytes_,
                end - begin, {rows[begin] + c * plane_bytes_, rows.stride});
    }
  }

  void filter_down() {
    while (const int count = std::min(down_.ready(), kOutputRows)) {
      const int top = down_.next_output() - view_.window.top;
      const ConstLines plane = down_.take_or_lend(count, {scratch_.outputs.data(), row_bytes_});
      deliver({plane, channels_ == 1 ? 0 : plane_bytes_, top, count}, view_, sink_);
    }
  }

  const View& view_;
  RowSink& sink_;
  Scratch& scratch_ = scratch();
  int channels_;
  size_t plane_bytes_;
  size_t row_bytes_;
  std::shared_ptr<const Weights> across_;
  Span columns_;  // of the crop
  VerticalFilter down_;
};

// Resizes the height of bands, and passes them on as bands. In between they are rows of packed
// pixels, since a band is just such rows transposed.
class HeightResizer final : public BandSink {
 public:
  // The bands are `width` pixels wide. Those that `sink` gets have the resized image's rows.
  HeightResizer(const View& view, int width, int channels, BandSink& sink)
      : view_(view),
        sink_(sink),
        values_(static_cast<size_t>(width) * channels),
        row_bytes_(round_up(values_, Bytes::kAlignment)),
        down_(view, row_bytes_, scratch_.rows),
        output_top_(view.window.top) {
    scratch_.outputs.reset(row_bytes_ * kBandRows);
    scratch_.columns.reset(row_bytes_ * kBandRows);
  }

  // The crop's rows that reach the window.
  Span needed() const { return down_.inputs(); }

  void write(const Band& band) override {
    append_rows(band);
    const Lines outputs = {scratch_.outputs.data(), row_bytes_};
    while (down_.ready() > 0) {
      const int filled = down_.next_output() - output_top_;
      const int count = std::min(down_.ready(), kBandRows - filled);
      down_.take(count, {outputs[filled], outputs.stride});
      if (filled + count == kBandRows || down_.next_output() == view_.window.bottom()) pass_on();
    }
  }

 private:
  struct Scratch {
    Bytes rows;
    Bytes outputs;
    Bytes columns;
  };

  static Scratch& scratch() {
    thread_local Scratch buffers;
    return buffers;
  }

  void append_rows(const Band& band) {
    const Lines rows = down_.add_band(band.top - view_.crop.top);
    const auto [begin, end] = down_.needed_rows();
    const size_t whole = values_ / kTransposeLines * kTransposeLines;
    transpose({band.columns + begin, kBandRows}, whole, end - begin, {rows[begin], rows.stride});
    if (whole == values_) return;
    // A transposition would read past the band's end, so the last columns are copied first.
    uint8_t* rest = scratch_.columns.data();
    std::memcpy(rest, band.columns + whole * kBandRows, (values_ - whole) * kBandRows);
    transpose({rest + begin, kBandRows}, kTransposeLines, end - begin,
              {rows[begin] + whole, rows.stride});
  }

  void pass_on() {
    transpose({scratch_.outputs.data(), row_bytes_}, kBandRows, round_up(values_, kTransposeBytes),
              {scratch_.columns.data(), kBandRows});
    sink_.write({scratch_.columns.data(), output_top_});
    output_top_ += kBandRows;
  }

  const View& view_;
  BandSink& sink_;
  Scratch& scratch_ = scratch();
  size_t values_;  // in a row
  size_t row_bytes_;
  VerticalFilter down_;
  int output_top_;  // the resized image's row that scratch_.outputs starts with
};

void render_vertically_first(Source& source, const View& view, RowSink& sink) {
  View rest = view;
  rest.crop.top = 0;
  rest.crop.height = view.resized.height;
  Resizer width(rest, source.stored_channels(), sink);
  const Box columns = width.needed();
  HeightResizer height(view, columns.width, source.stored_channels(), width);
  const Span rows = height.needed();
  source.read({columns.left, view.crop.top + rows.first, columns.width, rows.end - rows.first},
              height);
}

// The order of the passes changes pixels only where both of them round.
bool both_passes_round(const View& view) {
  return view.filter != Filter::kNearest && view.resized.width != view.crop.width &&
         view.resized.height != view.crop.height;
}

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

}  // namespace

void ImageSink::write(const Rows& rows) {
  for (int c = 0; c < image_.channels(); ++c) {
    for (int y = 0; y < rows.count; ++y) {
      std::memcpy(image_.row(c, rows.top + y), rows.plane[y] + c * rows.plane_stride,
                  image_.width());
    }
  }
}

Box inputs_of(const View& view) {
  if (!view.resizes()) return view.window.moved(view.crop.left, view.crop.top);
  const Span columns = inputs_of(*weights_for(view.filter, view.crop.width, view.resized.width),
                                 {view.window.left, view.window.right()});
  const Span rows = inputs_of(*weights_for(view.filter, view.crop.height, view.resized.height),
                              {view.window.top, view.window.bottom()});
  return {view.crop.left + columns.first, view.crop.top + rows.first, columns.end - columns.first,
          rows.end - rows.first};
}

void render(Source& source, const View& view, RowSink& sink) {
  if (source.pixels() != nullptr && !view.resizes()) {
    render_rows(*source.pixels(), view, sink);
  } else if (view.vertical_first && both_passes_round(view)) {
    render_vertically_first(source, view, sink);
  } else {
    Resizer resizer(view, source.stored_channels(), sink);
    source.read(resizer.needed(), resizer);
  }
}

Image render(Source& source, const View& view, int channels) {
  Image image(view.window.size(), channels);
  ImageSink sink(image);
  render(source, view, sink);
  return image;
}

}  // namespace stoker

#include "stoker/image/upright.h"

#include <algorithm>
#include <array>

#include "stoker/image/ops/shuffle.h"

namespace stoker {
namespace {

// Gathers a box's bands, mirrored, in an image that has a row for each column. That is how bands
// hold them, so it only copies.
class ColumnGatherer final : public BandSink {
 public:
  ColumnGatherer(Box box, Turn turn, Image& columns) : box_(box), turn_(turn), columns_(columns) {}

  void write(const Band& band) override {
    const int top = std::max(band.top, box_.top);
    const int bottom = std::min(band.top + kBandRows, box_.bottom());
    const int start = turn_.mirror_y ? box_.bottom() - bottom : top - box_.top;
    for (int c = 0; c < columns_.channels(); ++c) {
      const ConstLines from = {band.columns + c * kBandRows + (top - band.top),
                               columns_.channels() * kBandRows};
      Lines to = {columns_.row(c, 0) + start, columns_.row_stride()};
      if (turn_.mirror_x) to = {to[box_.width - 1], -to.stride};
      if (turn_.mirror_y) {
        mirror(from, {bottom - top, box_.width}, to);
      } else if (bottom - top == kBandRows) {  // The compiler inlines a copy of a known size.
        for (int x = 0; x < box_.width; ++x) std::memcpy(to[x], from[x], kBandRows);
      } else {
        for (int x = 0; x < box_.width; ++x) std::memcpy(to[x], from[x], bottom - top);
      }
    }
  }

 private:
  Box box_;
  Turn turn_;
  Image& columns_;
};

class LoweredSink final : public BandSink {
 public:
  LoweredSink(BandSink& sink, int rows) : sink_(sink), rows_(rows) {}

  void write(const Band& band) override { sink_.write({band.columns, band.top + rows_}); }

 private:
  BandSink& sink_;
  int rows_;
};

void write_columns(const Image& columns, BandSink& sink) {
  Bytes band(static_cast<size_t>(columns.height() + 1) * columns.channels() * kBandRows);
  for (int top = 0; top < columns.width(); top += kBandRows) {
    uint8_t* to = band.data();
    for (int x = 0; x < columns.height(); ++x) {
      for (int c = 0; c < columns.channels(); ++c, to += kBandRows) {
        std::memcpy(to, columns.row(c, x) + top, kBandRows);
      }
    }
    sink.write({band.data(), top});
  }
}

class TurnedSource final : public Source {
 public:
  TurnedSource(std::unique_ptr<Source> stored, Turn turn)
      : stored_(std::move(stored)), turn_(turn) {}

  Size size() const override {
    const Size size = stored_->size();
    return turn_.swap_axes ? Size{size.height, size.width} : size;
  }
  int channels() const override { return stored_->channels(); }
  int stored_channels() const override { return stored_->stored_channels(); }
  void check_whole_file() override { stored_->check_whole_file(); }

  void read(Box box, BandSink& sink) override {
    Box under = turn_.swap_axes ? Box{box.top, box.left, box.height, box.width} : box;
    if (turn_.mirror_x) under.left = stored_->size().width - under.right();
    if (turn_.mirror_y) under.top = stored_->size().height - under.bottom();
    Image columns({under.height, under.width}, stored_channels());
    ColumnGatherer gatherer(under, turn_, columns);
    stored_->read(under, gatherer);

    LoweredSink lowered(sink, box.top);
    if (turn_.swap_axes) {
      source_of(std::move(columns), stored_channels())->read(Box::of(box.size()), lowered);
    } else {
      write_columns(columns, lowered);
    }
  }

 private:
  std::unique_ptr<Source> stored_;
  Turn turn_;
};

}  // namespace

Image swap_axes(Image& image) {
  Image columns({image.height(), image.width()}, image.channels());
  ColumnGatherer gatherer(Box::of(image.size()), kExifTurns[0], columns);
  source_borrowing(image)->read(Box::of(image.size()), gatherer);
  return columns;
}

std::unique_ptr<Source> turn_upright(std::unique_ptr<Source> source, int orientation) {
  if (orientation < 2 || orientation > 8) return source;
  return std::make_unique<TurnedSource>(std::move(source), kExifTurns[orientation - 1]);
}

}  // namespace stoker

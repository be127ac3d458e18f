#include "stoker/image/tiles/tile_bands.h"

#include <algorithm>

#include "stoker/image/ops/ycbcr.h"

namespace stoker::tiles {
namespace {

static_assert(kSide == kBandRows);

// One component's samples under the bands of a box, at full resolution.
class Component {
 public:
  struct Scratch {
    Bytes decoded;
    Bytes upsampled;
  };

  Component(Samples& source, const Header& header, int index, Box box, Scratch& scratch)
      : source_(source),
        index_(index),
        samples_(header.samples(index)),
        step_x_(index == 0 ? 1 : header.chroma_step_x),
        step_y_(index == 0 ? 1 : header.chroma_step_y),
        box_(box),
        scratch_(scratch) {
    // Upsampling needs one sample more on each side.
    const int left = std::max(box.left / step_x_ - (step_x_ - 1), 0);
    const int right = std::min((box.right() - 1) / step_x_ + (step_x_ - 1), samples_.width - 1);
    first_tile_ = left / kSide;
    tile_count_ = right / kSide - first_tile_ + 1;
    scratch.decoded.reset(static_cast<size_t>(tile_count_ + 1) * kSide * column_bytes());
    scratch.upsampled.reset(static_cast<size_t>(box.width + 4) * kBandRows);
  }

  // Columns of kBandRows samples from the box's left edge on. Bands are asked for in order.
  const uint8_t* band(int number) {
    const uint8_t* samples = scratch_.decoded.data();
    if (step_y_ == 1) {
      decode_row(number, 0);
    } else {
      samples += advance_to(number);
    }
    const int origin = first_tile_ * kSide;
    if (step_x_ == 1 && step_y_ == 1) return samples + (box_.left - origin) * kBandRows;

    const int first = box_.left / step_x_;
    const Upsampling how = {
        .step_x = step_x_,
        .step_y = step_y_,
        .first = first - origin,
        .count = (box_.right() - 1) / step_x_ - first + 1,
        .leftmost = 0,
        .rightmost = std::min(samples_.width - origin, tile_count_ * kSide) - 1};
    upsample({samples, column_bytes()}, how, scratch_.upsampled.data());
    return scratch_.upsampled.data() + box_.left % step_x_ * kBandRows;
  }

 private:
  // Where a row of tiles spans two bands, a column holds two rows of tiles: the newest and the one
  // above it.
  int column_bytes() const { return kSide * step_y_; }

  // Brings the samples of a band, with one above and one below, into the columns, and returns where
  // in a column they start.
  int advance_to(int band) {
    const int newest = (band + 1) / 2;
    if (newest != newest_row_) {
      if (newest_row_ < 0) {
        load_row(newest - 1, 0);
      } else {
        for_each_column([](uint8_t* column) { std::memcpy(column, column + kSide, kSide); });
      }
      load_row(newest, kSide);
      newest_row_ = newest;
    }
    const int start = band % 2 == 0 ? kSide : kSide / 2;
    // The image's first and last samples are their own neighbours.
    if (band == 0) for_each_column([](uint8_t* column) { column[kSide - 1] = column[kSide]; });
    const int end = start + samples_.height - band * kSide / 2;
    if (end <= start + kSide / 2) {
      for_each_column([end](uint8_t* column) { column[end] = column[end - 1]; });
    }
    return start;
  }

  // Decodes a row of tiles if a pixel of the box depends on it.
  void load_row(int row, int offset) {
    const int top = std::max((box_.top - 1) / 2, 0);
    const int bottom = std::min(box_.bottom() / 2, samples_.height - 1);
    if (row >= top / kSide && row <= bottom / kSide) decode_row(row, offset);
  }

  template <class Action>
  void for_each_column(const Action& action) {
    const Lines columns = {scratch_.decoded.data(), column_bytes()};
    for (int x = 0, count = tile_count_ * kSide; x < count; ++x) action(columns[x]);
  }

  void decode_row(int row, int offset) {
    source_.decode_row(index_, row, first_tile_, tile_count_,
                       {scratch_.decoded.data() + offset, column_bytes()});
  }

  Samples& source_;
  int index_;
  Size samples_;
  int step_x_;
  int step_y_;
  Box box_;
  Scratch& scratch_;
  int first_tile_ = 0;
  int tile_count_ = 0;
  int newest_row_ = -1;
};

}  // namespace

void read_bands(const Header& header, Samples& samples, Box box, BandSink& sink) {
  thread_local std::array<Component::Scratch, 3> scratch;
  thread_local Bytes rgb;
  const int first = box.top / kBandRows;
  const int end = divide_up(box.bottom(), kBandRows);
  Component luma(samples, header, 0, box, scratch[0]);
  if (header.components == 1) {
    for (int band = first; band < end; ++band) sink.write({luma.band(band), band * kBandRows});
    return;
  }
  Component blue(samples, header, 1, box, scratch[1]);
  Component red(samples, header, 2, box, scratch[2]);
  rgb.reset(static_cast<size_t>(box.width + 1) * 3 * kBandRows);
  for (int band = first; band < end; ++band) {
    ycbcr_to_rgb(luma.band(band), blue.band(band), red.band(band), box.width, rgb.data());
    sink.write({rgb.data(), band * kBandRows});
  }
}

}  // namespace stoker::tiles

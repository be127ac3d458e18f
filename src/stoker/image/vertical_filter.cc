#include "stoker/image/vertical_filter.h"

#include <algorithm>
#include <utility>

#include "stoker/image/ops/resample.h"
#include "stoker/image/source.h"

namespace stoker {

Span inputs_of(const Weights& weights, Span outputs) {
  return {weights.spans[outputs.first].first, weights.spans[outputs.end - 1].end};
}

VerticalFilter::VerticalFilter(const View& view, size_t row_bytes, Bytes& buffer)
    : weights_(weights_for(view.filter, view.crop.height, view.resized.height)),
      keeps_height_(view.crop.height == view.resized.height),
      inputs_(inputs_of(*weights_, {view.window.top, view.window.bottom()})),
      row_bytes_(row_bytes),
      next_output_(view.window.top),
      ready_end_(view.window.top),
      outputs_end_(view.window.bottom()) {
  buffer.reset(row_bytes_ * (weights_->longest_span + 2 * kBandRows));
  rows_ = buffer.data();
}

Lines VerticalFilter::add_band(int top) {
  const std::span<const Span> spans = weights_->spans;
  const int first = std::min(spans[next_output_].first, top);
  if (first < top && first > first_row_) {
    std::memmove(rows_, row(first), (top - first) * row_bytes_);
  }
  first_row_ = first;
  band_top_ = top;
  int end = ready_end_;
  while (end < outputs_end_ && spans[end].end <= top + kBandRows) ++end;
  ready_end_ = end;
  return {row(top), row_bytes_};
}

Span VerticalFilter::needed_rows() const {
  const int step = kTransposeBytes;
  return {std::max(inputs_.first - band_top_, 0) / step * step,
          round_up(std::min(inputs_.end - band_top_, kBandRows), step)};
}

void VerticalFilter::take(int count, Lines outputs) {
  resample(*weights_, {.inputs = {rows_, row_bytes_},
                       .first_input = first_row_,
                       .outputs = outputs,
                       .first_output = next_output_,
                       .output_count = count,
                       .line_bytes = row_bytes_});
  next_output_ += count;
}

ConstLines VerticalFilter::take_or_lend(int count, Lines spare) {
  if (keeps_height_) return {row(std::exchange(next_output_, next_output_ + count)), row_bytes_};
  take(count, spare);
  return {spare.first, spare.stride};
}

}  // namespace stoker

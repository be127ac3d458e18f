#include "stoker/image/vertical_filter.h"

#include <algorithm>
#include <utility>

#include "stoker/image/resample.h"
#include "stoker/image/source.h"

namespace stoker {

Span inputs_of(const Weights& weights, Span outputs) {
  return {weights.spans[outputs.first].first, weights.spans[outputs.end - 1].end};
}

VerticalFilter::VerticalFilter(std::shared_ptr<const Weights> weights, Span outputs,
                               size_t row_bytes, Bytes& buffer)
    : weights_(std::move(weights)),
      inputs_(inputs_of(*weights_, outputs)),
      row_bytes_(row_bytes),
      next_output_(outputs.first),
      ready_end_(outputs.first),
      outputs_end_(outputs.end) {
  buffer.reset(row_bytes_ * (weights_->longest_span + 2 * kBandRows));
  rows_ = buffer.data();
}

Lines VerticalFilter::add_band(int top) {
  const std::vector<Span>& spans = weights_->spans;
  const int first = std::min(spans[next_output_].first, top);
  if (first < top && first > first_row_) {
    std::memmove(rows_, row(first), (top - first) * row_bytes_);
  }
  first_row_ = first;
  band_top_ = top;
  while (ready_end_ < outputs_end_ && spans[ready_end_].end <= top + kBandRows) ++ready_end_;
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

ConstLines VerticalFilter::view(int count, Lines spare) {
  const std::vector<Span>& spans = weights_->spans;
  const int first = spans[next_output_].first;
  const auto follows = [&](int i) { return spans[next_output_ + i].first == first + i; };
  bool unchanged = weights_->form == Weights::kCopy;
  for (int i = 1; unchanged && i < count; ++i) unchanged = follows(i);
  if (!unchanged) {
    take(count, spare);
    return {spare.first, spare.stride};
  }
  next_output_ += count;
  return {row(first), row_bytes_};
}

}  // namespace stoker

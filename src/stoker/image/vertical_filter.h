#pragma once

#include <memory>

#include "stoker/base/bytes.h"
#include "stoker/image/ops/weights.h"
#include "stoker/image/render.h"

namespace stoker {

// The inputs that a run of outputs needs.
Span inputs_of(const Weights& weights, Span outputs);

// Resamples rows that arrive a band at a time, from the top. It makes an output row as soon as all
// its inputs are there, and keeps only the rows that are still needed.
class VerticalFilter {
 public:
  // Makes the rows of the view's window from those of its crop. `row_bytes` is a multiple of
  // kResampleBytes. The filter borrows `buffer` for its lifetime.
  VerticalFilter(const View& view, size_t row_bytes, Bytes& buffer);

  Span inputs() const { return inputs_; }
  int next_output() const { return next_output_; }

  // Returns room for the kBandRows input rows from `top` on, which the caller fills. Every output
  // that was ready must have been taken.
  Lines add_band(int top);

  // The rows of the newest band, counted from its top, that hold all that the outputs need. Both
  // ends are multiples of kTransposeBytes.
  Span needed_rows() const;

  // How many outputs have all their inputs and have not been taken.
  int ready() const { return ready_end_ - next_output_; }

  // Writes the next `count` outputs, which are ready.
  void take(int count, Lines outputs);

  // Like take(), but where the height stays it returns the inputs themselves, which are
  // valid until the next band. A whole vector is readable from any of their bytes.
  ConstLines take_or_lend(int count, Lines spare);

 private:
  uint8_t* row(int input) const { return rows_ + (input - first_row_) * row_bytes_; }

  std::shared_ptr<const Weights> weights_;
  bool keeps_height_;
  Span inputs_;
  size_t row_bytes_;
  uint8_t* rows_;
  int first_row_ = 0;  // the input that rows_ starts with
  int band_top_ = 0;
  int next_output_;
  int ready_end_;
  int outputs_end_;
};

}  // namespace stoker

#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "stoker/loader/pipeline/batch.h"
#include "stoker/transform/canvas.h"

namespace stoker {

struct OutputOptions {
  // The type of the batch's values. By default, the type that the transform gives.
  std::optional<DType> dtype = std::nullopt;
  bool channels_last = false;
  // If false, each sample keeps its own buffer, shape and type, for steps that follow in Python.
  bool stacked = true;

  // What a sample that is not stacked, and is no tensor, comes as.
  enum class Images : uint8_t {
    kPixels,
    kPictures,
    // Pictures that are not even decoded, unless a step or a check needs their pixels.
    kDeferredPictures,
  };
  Images images = Images::kPixels;
};

// Writes the rows of one batch straight into its buffer, from any threads and in any order. The
// first row to arrive sizes the buffer, but the outcome never depends on which that was.
class Stacker {
 public:
  // `pool` must outlive the calls of add() and finish().
  Stacker(size_t rows, const OutputOptions& options, BufferPool& pool)
      : rows_(rows), options_(options), pool_(pool), samples_(options.stacked ? 0 : rows) {}

  const OutputOptions& options() const { return options_; }

  // Throws what the canvas throws; the row must then be failed, or added anew.
  void add(size_t row, Canvas& canvas);
  // For an output that is not stacked.
  void add(size_t row, PictureMaker picture) { samples_[row] = {.picture = std::move(picture)}; }
  void fail(size_t row, std::exception_ptr error);
  // True once the batch is certain to fail for want of memory. Later rows may then be left out.
  bool lacks_memory() const { return lacks_memory_.load(std::memory_order_relaxed); }

  // Returns the batch. Call it once, after every row is added or failed. Throws for the first row
  // that failed or whose shape differs from row 0's.
  ImageStack finish(const std::function<std::string(size_t row)>& name_of_row);
  // The rows of an output that is not stacked. Call it after finish().
  std::vector<Sample> take_samples() { return std::move(samples_); }

 private:
  struct Layout {
    Shape shape;
    DType dtype = DType::kUint8;

    size_t bytes() const { return shape.elements() * size_of(dtype); }
    std::string describe() const;
    bool operator==(const Layout&) const = default;
  };

  // A row that is not in the buffer, because its layout differs or the buffer could not be made.
  struct Misfit {
    Layout layout;
    Bytes pixels;  // none once the batch is certain to fail
  };

  void allocate(const Layout& layout);
  void add_misfit(size_t row, const Layout& layout, Canvas& canvas);
  Buffer acquire(const Layout& layout) const;
  TensorFormat format_for(const Layout& layout) const;

  const size_t rows_;
  const OutputOptions options_;
  BufferPool& pool_;
  std::vector<Sample> samples_;  // each is written by the one thread that adds its row

  std::mutex mutex_;
  // Once this is set, under mutex_, the next three fields are constant.
  std::atomic<bool> allocated_ = false;
  Layout layout_;
  Buffer buffer_;
  std::exception_ptr allocation_error_;
  std::atomic<bool> lacks_memory_ = false;
  std::atomic<bool> buffer_has_a_row_ = false;
  bool misfits_differ_ = false;                  // guarded by mutex_
  std::map<size_t, Misfit> misfits_;             // guarded by mutex_
  std::map<size_t, std::exception_ptr> errors_;  // guarded by mutex_
};

}  // namespace stoker

#include "stoker/loader/pipeline/stacker.h"

#include <fmt/format.h>

#include <utility>

#include "stoker/deferred/steps.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/out_of_resources.h"

namespace stoker {
namespace {

// A larger batch would leave the caches before the trainer reads it, and evict the decoders' data.
constexpr size_t kMostCachedBytes = size_t{8} << 20;

}  // namespace

std::string Stacker::Layout::describe() const {
  return fmt::format("{} [{}, {}, {}]", name_of(dtype), shape.channels, shape.height, shape.width);
}

TensorFormat Stacker::format_for(const Layout& layout) const {
  return {.dtype = layout.dtype,
          .channels_last = options_.channels_last,
          .bypass_cache = rows_ * layout.bytes() > kMostCachedBytes};
}

Buffer Stacker::acquire(const Layout& layout) const {
  try {
    return pool_.acquire(rows_ * layout.bytes());
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(fmt::format(
        "There is not enough memory for a batch of {} images of {}, which takes {}. Lower "
        "batch_size or prefetch_factor, or make the images smaller.",
        rows_, layout.describe(), format_bytes(rows_ * layout.bytes())));
  }
}

void Stacker::allocate(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  if (allocated_) return;
  layout_ = layout;
  try {
    buffer_ = acquire(layout);
  } catch (...) {
    allocation_error_ = std::current_exception();
  }
  allocated_ = true;
}

void Stacker::add(size_t row, Canvas& canvas) {
  if (options_.images != OutputOptions::Images::kPixels && !canvas.is_tensor()) {
    const int channels = canvas.shape().channels;
    PicturePtr picture = deferred::of_pixels(std::move(canvas.stored_pixels()), channels);
    return add(row, [picture] { return picture; });
  }
  if (!options_.stacked) {
    samples_[row] = Sample::of(canvas);
    return;
  }
  const Layout layout{canvas.shape(), options_.dtype.value_or(canvas.dtype())};
  if (!allocated_) allocate(layout);
  if (layout != layout_ || !buffer_) return add_misfit(row, layout, canvas);
  canvas.write(buffer_->data() + row * layout.bytes(), format_for(layout));
  // A store for each row would take the cache line from the other threads.
  if (!buffer_has_a_row_.load(std::memory_order_relaxed)) buffer_has_a_row_ = true;
}

// The batch is probably lost, but whether this row is damaged too decides which error it gets.
void Stacker::add_misfit(size_t row, const Layout& layout, Canvas& canvas) {
  Bytes scratch(layout.bytes());
  canvas.write(scratch.data(), format_for(layout));
  const std::lock_guard lock(mutex_);
  if (layout == layout_) lacks_memory_ = true;
  misfits_differ_ |= !misfits_.empty() && misfits_.begin()->second.layout != layout;
  const bool is_lost = lacks_memory_ || buffer_has_a_row_ || misfits_differ_;
  misfits_[row] = {layout, is_lost ? Bytes() : std::move(scratch)};
}

void Stacker::fail(size_t row, std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  errors_[row] = std::move(error);
}

ImageStack Stacker::finish(const std::function<std::string(size_t row)>& name_of_row) {
  const std::lock_guard lock(mutex_);
  if (lacks_memory_) std::rethrow_exception(std::exchange(allocation_error_, nullptr));
  if (errors_.empty() && misfits_.empty()) {
    return {std::move(buffer_), layout_.shape, format_for(layout_)};
  }
  const auto layout_of = [&](size_t row) {
    return misfits_.contains(row) ? misfits_.at(row).layout : layout_;
  };
  for (size_t row = 0; row < rows_; ++row) {
    if (errors_.contains(row)) std::rethrow_exception(std::exchange(errors_.at(row), nullptr));
    if (layout_of(row) != layout_of(0)) {
      throw UsageError(fmt::format(
          "The images of a batch must have one shape, but {} gives {} and {} gives {}. Add a step "
          "that fixes the size, such as Resize((h, w)), CenterCrop or RandomResizedCrop.",
          name_of_row(0), layout_of(0).describe(), name_of_row(row), layout_of(row).describe()));
    }
  }
  const Layout layout = layout_of(0);
  // An image sized the buffer, and then proved bad and was replaced.
  Buffer buffer = acquire(layout);
  for (const auto& [row, misfit] : misfits_) {
    std::memcpy(buffer->data() + row * layout.bytes(), misfit.pixels.data(), layout.bytes());
  }
  return {std::move(buffer), layout.shape, format_for(layout)};
}

}  // namespace stoker

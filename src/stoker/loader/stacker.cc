#include "stoker/loader/stacker.h"

#include <fmt/format.h>

#include <utility>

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

void Stacker::allocate(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  if (allocated_) return;
  layout_ = layout;
  try {
    buffer_ = pool_.acquire(rows_ * layout.bytes());
  } catch (...) {
    allocation_error_ = std::current_exception();
  }
  allocated_ = true;
}

void Stacker::add(size_t row, Canvas& canvas) {
  if (!options_.stacked) {
    samples_[row] = Sample::of(canvas);
    return;
  }
  const Layout layout{canvas.shape(), options_.dtype.value_or(canvas.dtype())};
  if (!allocated_) allocate(layout);
  if (layout == layout_ && buffer_) {
    canvas.write(buffer_->data() + row * layout.bytes(), format_for(layout));
    return;
  }
  // The batch is probably lost, but whether this row is damaged too decides which error it gets.
  Bytes scratch(layout.bytes());
  canvas.write(scratch.data(), format_for(layout));
  const std::lock_guard lock(mutex_);
  misfits_[row] = {layout, std::move(scratch)};
}

void Stacker::fail(size_t row, std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  errors_[row] = std::move(error);
}

ImageStack Stacker::finish(const std::function<std::string(size_t row)>& name_of_row) {
  const std::lock_guard lock(mutex_);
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
  if (layout == layout_) std::rethrow_exception(std::exchange(allocation_error_, nullptr));
  // An image sized the buffer, and then proved bad and was replaced.
  Buffer buffer = pool_.acquire(rows_ * layout.bytes());
  for (const auto& [row, misfit] : misfits_) {
    std::memcpy(buffer->data() + row * layout.bytes(), misfit.pixels.data(), layout.bytes());
  }
  return {std::move(buffer), layout.shape, format_for(layout)};
}

}  // namespace stoker

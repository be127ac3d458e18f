#include "stoker/transform/canvas.h"

#include <fmt/core.h>

#include "stoker/transform/tensor_writer.h"

namespace stoker {
namespace {

void check_result_size(Size size) {
  if (size.width < 1 || size.height < 1 || size.area() > kMaxPixels) {
    throw UsageError(fmt::format(
        "The transform asks for an image of {} by {} pixels; it must have from 1 to {} in all.",
        size.width, size.height, kMaxPixels));
  }
}

}  // namespace

Canvas::Canvas(std::unique_ptr<Source> source)
    : source_(std::move(source)), view_(View::of(source_->size())) {}

DType Canvas::dtype() const {
  return values_.scale == ValueMap::Scale::kNone ? DType::kUint8 : DType::kFloat32;
}

void Canvas::crop(Box box) {
  ensure(box.inside(size()) && box.width > 0 && box.height > 0, "a crop lies outside its image");
  if (view_.flip_x) box.left = size().width - box.right();
  if (view_.flip_y) box.top = size().height - box.bottom();
  box.left += view_.window.left;
  box.top += view_.window.top;
  if (view_.resizes()) {
    view_.window = box;
    return;
  }
  view_.crop = {view_.crop.left + box.left, view_.crop.top + box.top, box.width, box.height};
  view_.resized = box.size();
  view_.window = Box::of(box.size());
}

void Canvas::crop(Box box, PaddingMode mode, Colour fill) {
  check_result_size(box.size());
  if (box.inside(size())) return crop(box);

  const bool coloured = mode == PaddingMode::kConstant && fill != Colour{fill[0], fill[0], fill[0]};
  // Decode no more than the box draws on.
  if (source_->pixels() == nullptr || view_.resizes()) {
    const Box part = part_to_extend(size(), box, mode);
    crop(part);
    box.left -= part.left;
    box.top -= part.top;
  }
  const Image& image = flatten(coloured ? source_->channels() : source_->stored_channels());
  replace_source(extend(image, box, mode, fill), source_->channels());
}

void Canvas::resize(Size size, Filter filter) {
  check_result_size(size);
  const Size from = this->size();
  if (size == from) return;
  // Pillow 12 shrinks the height of a very tall image first.
  if (from.height > int64_t{100} * from.width && size.height < from.height &&
      size.width != from.width) {
    resize({from.width, size.height}, filter);
  }
  // A filter's weights are not always symmetric, so a flip cannot change places with it.
  if (view_.resizes() || view_.flip_x || view_.flip_y) flatten(source_->stored_channels());
  view_.resized = size;
  view_.filter = filter;
  view_.window = Box::of(size);
}

Image& Canvas::pixels() { return flatten(source_->channels()); }

void Canvas::set_pixels(Image image) {
  const int channels = image.channels();
  replace_source(std::move(image), channels);
}

void Canvas::become_tensor(ValueMap::Scale scale) {
  is_tensor_ = true;
  values_.scale = scale;
}

void Canvas::normalize(const ValueMap::Normalization& normalization) {
  values_.normalizations.push_back(normalization);
}

void Canvas::write(void* out, const TensorFormat& format) {
  if (format.dtype == DType::kUint8 && dtype() != DType::kUint8) {
    throw UsageError(
        "dtype=uint8 cannot hold the floats that ToTensor makes. End the transform with "
        "PILToTensor() in place of ToTensor() and Normalize().");
  }
  TensorWriter writer(out, shape(), format, values_);
  render(*source_, view_, writer);
}

Image& Canvas::flatten(int channels) {
  const Image* image = source_->pixels();
  if (image == nullptr || image->channels() != channels || view_ != View::of(image->size())) {
    replace_source(render(*source_, view_, channels), source_->channels());
  }
  return *source_->pixels();
}

void Canvas::replace_source(Image image, int channels) {
  view_ = View::of(image.size());
  source_ = source_of(std::move(image), channels);
}

}  // namespace stoker

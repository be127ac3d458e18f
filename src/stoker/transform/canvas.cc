#include "stoker/transform/canvas.h"

#include <fmt/format.h>

#include "stoker/transform/tensor_writer.h"

namespace stoker {

void check_result_size(Size size) {
  if (size.width < 1 || size.height < 1 || size.area() > kMaxPixels) {
    throw UsageError(fmt::format(
        "The transform asks for an image of {} by {} pixels; it must have from 1 to {} in all.",
        size.width, size.height, kMaxPixels));
  }
}

Canvas::Canvas(std::unique_ptr<Source> source)
    : source_(std::move(source)), view_(View::of(source_->size())) {}

DType Canvas::dtype() const {
  return values_.scale == ValueMap::Scale::kNone ? DType::kUint8 : DType::kFloat32;
}

Form Canvas::form() const {
  if (dtype() == DType::kFloat32) return {Form::Stage::kFloats, !patches_.empty()};
  return {is_tensor_ ? Form::Stage::kBytes : Form::Stage::kImage};
}

void Canvas::crop(Box box) {
  ensure(box.inside(size()) && box.width > 0 && box.height > 0, "a crop lies outside its image");
  patches_.crop(box);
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

  // Decode no more than the box draws on.
  if (source_->pixels() == nullptr || view_.resizes()) {
    const Box part = part_to_extend(size(), box, mode);
    crop(part);
    box.left -= part.left;
    box.top -= part.top;
  }
  const Image& image = mode == PaddingMode::kConstant ? pixels_for(fill) : stored_pixels();
  set_pixels(extend(image, box, mode, fill), source_->channels());
  patches_.crop(box);
}

void Canvas::resize(Size size, Filter filter) {
  check_result_size(size);
  const Size from = this->size();
  if (size == from) return;
  // A filter's weights are not always symmetric, so a flip cannot change places with it.
  if (view_.resizes() || view_.flip_x || view_.flip_y) stored_pixels();
  view_.resized = size;
  view_.filter = filter;
  view_.vertical_first = resizes_vertically_first(pillow_rule_, from, size);
  view_.window = Box::of(size);
}

void Canvas::flip_horizontally() {
  view_.flip_x = !view_.flip_x;
  patches_.flip_horizontally(size().width);
}

void Canvas::flip_vertically() {
  view_.flip_y = !view_.flip_y;
  patches_.flip_vertically(size().height);
}

Image& Canvas::pixels() { return flatten(source_->channels()); }

Image& Canvas::stored_pixels() { return flatten(source_->stored_channels()); }

Image& Canvas::pixels_for(Colour colour) {
  return colour[0] == colour[1] && colour[0] == colour[2] ? stored_pixels() : pixels();
}

void Canvas::set_pixels(Image image, int channels) {
  view_ = View::of(image.size());
  source_ = source_of(std::move(image), channels);
}

void Canvas::become_tensor(ValueMap::Scale scale) {
  is_tensor_ = true;
  values_.scale = scale;
}

void Canvas::normalize(const ValueMap::Normalization& normalization) {
  values_.normalizations.push_back(normalization);
  patches_.normalize(normalization);
}

void Canvas::patch(Box box, std::vector<float> values) {
  patches_.add(box, source_->channels(), std::move(values));
}

void Canvas::write(void* out, const TensorFormat& format) {
  if (format.dtype == DType::kUint8 && dtype() != DType::kUint8) {
    throw UsageError(
        "dtype=uint8 cannot hold the floats that ToTensor makes. End the transform with "
        "PILToTensor() in place of ToTensor() and Normalize().");
  }
  {
    // Its writes past the cache are complete once it is gone.
    TensorWriter writer(out, shape(), format, values_);
    render(*source_, view_, writer);
  }
  patches_.write(out, shape(), format);
}

Image& Canvas::flatten(int channels) {
  const Image* image = source_->pixels();
  if (image == nullptr || image->channels() != channels || view_ != View::of(image->size())) {
    set_pixels(render(*source_, view_, channels), source_->channels());
  }
  return *source_->pixels();
}

}  // namespace stoker

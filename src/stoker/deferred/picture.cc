#include "stoker/deferred/picture.h"

#include <utility>

#include "stoker/transform/tensor_writer.h"

namespace stoker {
namespace {

constexpr int kMostSteps = 64;
// About a photograph of ImageNet. Holding so much costs less than computing too early.
constexpr size_t kHarmlessBytes = size_t{256} << 10;

size_t bytes_of(Size size, int channels) { return static_cast<size_t>(size.area()) * channels; }

class PackingSink final : public RowSink {
 public:
  PackingSink(uint8_t* out, const Picture::Format& format, bool reversed)
      : out_(out, bytes_of({format.size.width, 1}, format.channels)),
        format_(format),
        reversed_(reversed) {}

  void write(const Rows& rows) override {
    const auto plane = static_cast<ptrdiff_t>(rows.plane_stride);
    for (int y = 0; y < rows.count; ++y) {
      if (format_.channels == 1) {
        std::memcpy(out_[rows.top + y], rows.plane[y], format_.size.width);
      } else {
        join_channels(rows.plane[y] + (reversed_ ? 2 * plane : 0), reversed_ ? -plane : plane,
                      format_.size.width, out_[rows.top + y]);
      }
    }
  }

 private:
  Lines out_;
  Picture::Format format_;
  bool reversed_;
};

}  // namespace

Picture::Picture(const Format& format, Inputs inputs)
    : format_(format), inputs_(std::move(inputs)) {
  for (const PicturePtr& input : inputs_) steps_ += input->steps_;
}

std::shared_ptr<Image> Picture::pixels(Box box) {
  {
    const std::lock_guard lock(mutex_);
    compute(box);
    if (kept_box_ == box) return kept_;
  }
  return std::make_shared<Image>(copy(box, format_.stored_channels));
}

Image Picture::copy(Box box, int channels) {
  const std::lock_guard lock(mutex_);
  compute(box);
  Image image(box.size(), channels);
  ImageSink sink(image);
  render_kept(View::of(box), sink);
  return image;
}

void Picture::write(void* out, const TensorFormat& format, const ValueMap& values) {
  TensorWriter writer(out, {format_.channels, size().height, size().width}, format, values);
  render(View::of(size()), writer);
}

void Picture::write_packed(uint8_t* out, bool reversed) {
  PackingSink sink(out, format_, reversed);
  render(View::of(size()), sink);
}

bool Picture::is_deep() const { return steps_ > kMostSteps; }

void Picture::shed_inputs() {
  if (held_bytes() > bytes_of(size(), format_.channels) + kHarmlessBytes) pixels(Box::of(size()));
}

Image Picture::make(const Inputs& inputs, Box box) {
  View view = View::of(box);
  ensure(see_through(view), "a picture has no way to make its pixels");
  Image image(box.size(), format_.stored_channels);
  ImageSink sink(image);
  inputs[0]->render(view, sink);
  return image;
}

void Picture::keep(Image image, Box box) {
  ensure(image.size() == box.size() && image.channels() == format_.stored_channels,
         "a picture's pixels do not fit its format");
  kept_ = std::make_shared<Image>(std::move(image));
  kept_box_ = box;
  if (box != Box::of(size())) return;
  inputs_.clear();
  steps_ = 1;
}

void Picture::render(View view, RowSink& sink) {
  const std::lock_guard lock(mutex_);
  if (decode(view, sink)) return;
  if (!was_used_ && see_through(view)) {
    was_used_ = true;
    return inputs_[0]->render(view, sink);
  }
  compute(inputs_of(view));
  render_kept(view, sink);
}

size_t Picture::held_bytes() {
  const std::lock_guard lock(mutex_);
  size_t bytes = own_bytes() + (kept_ ? bytes_of(kept_->size(), kept_->channels()) : 0);
  for (const PicturePtr& input : inputs_) bytes += input->held_bytes();
  return bytes;
}

void Picture::compute(Box box) {
  if (has(box)) return;
  box = std::exchange(was_used_, true) ? Box::of(size()) : part_to_make(box);
  keep(make(inputs_, box), box);
}

void Picture::render_kept(View view, RowSink& sink) {
  view.crop = view.crop.moved(-kept_box_.left, -kept_box_.top);
  stoker::render(*source_borrowing(*kept_), view, sink);
}

}  // namespace stoker

#pragma once

#include <memory>

#include "stoker/image/padding.h"
#include "stoker/image/render.h"
#include "stoker/image/source.h"
#include "stoker/transform/tensor_format.h"
#include "stoker/transform/value_map.h"

namespace stoker {

// One sample on its way through a transform. Crops, a resize, flips and arithmetic on values are
// only noted; write() then does them all in the one pass that decodes. A step that cannot be folded
// into that pass makes the pixels early, so any method may throw the source's ImageError.
class Canvas {
 public:
  explicit Canvas(std::unique_ptr<Source> source);

  Size size() const { return view_.window.size(); }
  Shape shape() const { return {source_->channels(), size().height, size().width}; }
  // Whether ToTensor or PILToTensor has run. Before that, Python sees a Pillow image.
  bool is_tensor() const { return is_tensor_; }
  // kFloat32 after ToTensor, else kUint8.
  DType dtype() const;
  // What a byte of the pixels stands for.
  float value_of(size_t channel, uint8_t byte) const {
    return values_(static_cast<int>(channel), byte);
  }

  // The box is inside the image and not empty.
  void crop(Box box);
  // The box may reach outside the image. Throws UsageError.
  void crop(Box box, PaddingMode mode, Colour fill);
  // Pillow's resize. Throws UsageError.
  void resize(Size size, Filter filter);
  void flip_horizontally() { view_.flip_x = !view_.flip_x; }
  void flip_vertically() { view_.flip_y = !view_.flip_y; }

  // The pixels so far, with all channels, to be changed in place.
  Image& pixels();
  // Replaces them; size and channels may change.
  void set_pixels(Image image);

  void become_tensor(ValueMap::Scale scale);
  void normalize(const ValueMap::Normalization& normalization);

  // Fills shape().elements() values at `out`. Throws UsageError where floats are asked for as
  // kUint8.
  void write(void* out, const TensorFormat& format);

 private:
  // Carries out the view, so that the source is an image of `channels` in memory.
  Image& flatten(int channels);
  void replace_source(Image image, int channels);

  std::unique_ptr<Source> source_;
  View view_;
  bool is_tensor_ = false;
  ValueMap values_;
};

}  // namespace stoker

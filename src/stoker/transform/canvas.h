#pragma once

#include <memory>

#include "stoker/image/ops/padding.h"
#include "stoker/image/pillow_rule.h"
#include "stoker/image/render.h"
#include "stoker/image/source.h"
#include "stoker/transform/form.h"
#include "stoker/transform/patches.h"
#include "stoker/transform/tensor_format.h"
#include "stoker/transform/value_map.h"

namespace stoker {

// Throws UsageError for a size of no pixels or more than kMaxPixels.
void check_result_size(Size size);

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
  Form form() const;

  // The release of Pillow that the steps from now on follow.
  void follow(PillowRule rule) { pillow_rule_ = rule; }

  // The box is inside the image and not empty.
  void crop(Box box);
  // Crops with padding, so the box may reach outside the image. Padding never repeats erased boxes.
  // Throws UsageError.
  void crop(Box box, PaddingMode mode, Colour fill);
  // Pillow's resize. Throws UsageError.
  void resize(Size size, Filter filter);
  void flip_horizontally();
  void flip_vertically();

  // The pixels so far, with all channels, to be changed in place.
  Image& pixels();
  // Like pixels(), but one channel may stand for three equal ones.
  Image& stored_pixels();
  // Like stored_pixels(), but with enough channels to hold this colour.
  Image& pixels_for(Colour colour);
  // Replaces the pixels with an image of any size that shows `channels`: 3, or its own count.
  void set_pixels(Image image, int channels);

  void become_tensor(ValueMap::Scale scale);
  void normalize(const ValueMap::Normalization& normalization);
  // Overwrites a box of floats, as Patches::add does.
  void patch(Box box, std::vector<float> values);

  // Fills shape().elements() values at `out`. Throws UsageError where floats are asked for as
  // kUint8.
  void write(void* out, const TensorFormat& format);

 private:
  // Carries out the view, so that the source is an image of `channels` in memory.
  Image& flatten(int channels);

  std::unique_ptr<Source> source_;
  View view_;
  PillowRule pillow_rule_ = kDefaultPillowRule;
  bool is_tensor_ = false;
  ValueMap values_;
  Patches patches_;
};

}  // namespace stoker

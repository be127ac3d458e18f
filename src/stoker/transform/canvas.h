#pragma once

#include "stoker/image/source.h"
#include "stoker/transform/tensor_format.h"

namespace stoker {

// One sample on its way through a transform. Crops, a resize, flips and arithmetic on values are
// only noted; write() then does them all in the one pass that decodes.
class Canvas {
 public:
  explicit Canvas(std::unique_ptr<Source> source);

  Shape shape() const;
  // Whether ToTensor or PILToTensor has run. Before that, Python sees a Pillow image.
  bool is_tensor() const;
  // kFloat32 after ToTensor, else kUint8.
  DType dtype() const;

  // Fills shape().elements() values at `out`. Throws ImageError from the source, and UsageError
  // where floats are asked for as kUint8.
  void write(void* out, const TensorFormat& format);
};

}  // namespace stoker

#pragma once

#include <vector>

#include "stoker/image/geometry.h"
#include "stoker/transform/tensor_format.h"
#include "stoker/transform/value_map.h"

namespace stoker {

// Boxes of a float tensor that erasing or padding has overwritten, so that their values come from
// no pixel. Later crops and flips move them. They are written last, in the order they were added.
class Patches {
 public:
  bool empty() const { return patches_.empty(); }

  // `values` has one for each channel, or a whole plane of the box for each.
  void add(Box box, int channels, std::vector<float> values);

  // The box may reach outside the tensor.
  void crop(Box box);
  void flip_horizontally(int width);
  void flip_vertically(int height);
  void normalize(const ValueMap::Normalization& normalization);

  // The format's dtype is floating-point.
  void write(void* out, Shape shape, const TensorFormat& format) const;

 private:
  struct Patch {
    Box box;
    std::vector<float> values;
    ptrdiff_t plane = 1;  // values a channel
    // Where in a plane the box's first value lies, and how far on its neighbours.
    ptrdiff_t first = 0;
    ptrdiff_t step_x = 0;
    ptrdiff_t step_y = 0;
  };

  template <class Bits>
  static void write(const Patch& patch, uint8_t* out, Shape shape, const TensorFormat& format);

  std::vector<Patch> patches_;
};

}  // namespace stoker

#pragma once

#include "stoker/base/bytes.h"
#include "stoker/deferred/picture.h"
#include "stoker/transform/canvas.h"

namespace stoker {

// One image as torchvision would leave it: channels first if it is a tensor, else channels last.
struct Sample {
  // Throws what the canvas throws.
  static Sample of(Canvas& canvas) {
    Sample sample = {Bytes(canvas.shape().elements() * size_of(canvas.dtype())), canvas.shape(),
                     canvas.dtype(), canvas.is_tensor()};
    canvas.write(sample.pixels.data(), {.dtype = sample.dtype, .channels_last = !sample.is_tensor});
    return sample;
  }

  Bytes pixels = {};
  Shape shape = {};
  DType dtype = DType::kUint8;
  bool is_tensor = false;
  PictureMaker picture = nullptr;  // in place of all the above, if OutputOptions asks for it
};

}  // namespace stoker

// Crop, resize, crop and flip in the one pass that decodes.
#pragma once

#include "stoker/image/ops/filter.h"
#include "stoker/image/ops/shuffle.h"
#include "stoker/image/source.h"

namespace stoker {

// What to make of a source, in this order. Both boxes are inside their images and not empty.
struct View {
  static View of(Box box) { return {box, box.size(), Filter::kNearest, Box::of(box.size())}; }
  static View of(Size size) { return of(Box::of(size)); }

  Box crop;
  Size resized;
  Filter filter;
  Box window;  // of the resized image
  bool flip_x = false;
  bool flip_y = false;
  bool vertical_first = false;  // the order of the resize's two passes

  bool resizes() const { return resized != crop.size(); }
  bool operator==(const View&) const = default;
};

// Some rows of the result. A whole vector is readable from any pixel.
struct Rows {
  ConstLines plane;     // of the first channel
  size_t plane_stride;  // 0 where all channels are equal
  int top;
  int count;
};

class RowSink {
 public:
  virtual ~RowSink() = default;
  // The rows are valid during the call.
  virtual void write(const Rows& rows) = 0;
};

// Copies rows into an image, which has the window's size.
class ImageSink final : public RowSink {
 public:
  explicit ImageSink(Image& image) : image_(image) {}

  void write(const Rows& rows) override;

 private:
  Image& image_;
};

// The source's pixels that reach the window. render() reads no others.
Box inputs_of(const View& view);

// Gives `sink` each row of the window once. Throws ImageError from the source.
void render(Source& source, const View& view, RowSink& sink);

// The window as an image of `channels`: 3, or the source's stored channels.
Image render(Source& source, const View& view, int channels);

}  // namespace stoker

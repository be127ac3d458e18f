// An image that is only a recipe until somebody asks for its pixels.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "stoker/image/render.h"
#include "stoker/transform/tensor_format.h"
#include "stoker/transform/value_map.h"

namespace stoker {

class Picture;
using PicturePtr = std::shared_ptr<Picture>;
// Gives the same picture each time, but holds none of the pixels that its users compute.
using PictureMaker = std::function<PicturePtr()>;

// A picture never changes, so any number of others may build on it, and any thread may call it.
//
// The first request for pixels computes only the part that it asks for. A later request for another
// part computes the whole picture, which is then kept in place of its inputs. So many uses of one
// picture cost little more than one. Crops, flips and a resize are done in the pass that decodes.
//
// Every method that gives pixels may throw what the decoder of a file throws.
class Picture {
 public:
  using Inputs = std::vector<PicturePtr>;

  struct Format {
    Size size;
    int channels = 3;         // 1 or 3
    int stored_channels = 3;  // 1 if all channels are equal
  };

  virtual ~Picture() = default;

  const Format& format() const { return format_; }
  Size size() const { return format_.size; }

  // The stored channels of a box that lies inside. Nobody may change them.
  std::shared_ptr<Image> pixels(Box box);
  // Like pixels(), as an image that the caller owns. `channels` is 3, or the stored count.
  Image copy(Box box, int channels);
  // Fills a tensor of this picture's shape.
  void write(void* out, const TensorFormat& format, const ValueMap& values);
  // Writes packed pixels with no gaps. `reversed` puts the last channel first, as OpenCV does.
  void write_packed(uint8_t* out, bool reversed);

  // Whether it builds on so many steps that it must be computed before anything builds on it,
  // because computing recurses. Takes no lock.
  bool is_deep() const;
  // Computes the whole picture if its inputs hold more memory than its pixels would.
  void shed_inputs();

 protected:
  Picture(const Format& format, Inputs inputs);

  // The methods below are called with the picture's lock.

  // The box to make when the first request asks for `wanted`.
  virtual Box part_to_make(Box wanted) const { return wanted; }
  // Makes the stored channels of a box. The default is for a picture that see_through() describes.
  virtual Image make(const Inputs& inputs, Box box);
  // Turns a view of this picture into the same view of its only input. It may refuse only a view
  // that resizes.
  virtual bool see_through(View& /*view*/) const { return false; }
  // Every view is first offered here. True if the picture has rendered it by itself.
  virtual bool decode(const View& /*view*/, RowSink& /*sink*/) { return false; }
  // The memory that a subclass holds.
  virtual size_t own_bytes() const { return 0; }

  bool has(Box box) const { return kept_ != nullptr && kept_box_.overlap(box) == box; }
  // Gives the picture the pixels of a box.
  void keep(Image image, Box box);

 private:
  void render(View view, RowSink& sink);
  size_t held_bytes();
  // These need mutex_.
  void compute(Box box);
  void render_kept(View view, RowSink& sink);

  const Format format_;
  // Counts the steps of a shared input once for each use.
  std::atomic<int> steps_ = 1;

  // A picture locks its inputs while it is locked itself, and never the other way round.
  std::mutex mutex_;
  // All guarded by mutex_.
  Inputs inputs_;  // empty once the whole picture is kept
  std::shared_ptr<Image> kept_;
  Box kept_box_;
  bool was_used_ = false;
};

}  // namespace stoker

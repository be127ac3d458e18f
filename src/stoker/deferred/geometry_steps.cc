// The steps that move pixels.
#include <cmath>
#include <cstdlib>

#include "stoker/deferred/computed.h"
#include "stoker/deferred/steps.h"
#include "stoker/image/upright.h"

namespace stoker::deferred {
namespace {

// No sum of two such coordinates overflows.
constexpr int kFarthest = 1 << 24;

Picture::Format sized(const PicturePtr& picture, Size size) {
  require_usual(size);
  return {size, picture->format().channels, picture->format().stored_channels};
}

void require_near(int left, int top) {
  require(left > -kFarthest && left < kFarthest && top > -kFarthest && top < kFarthest);
}

class InMemory final : public Picture {
 public:
  InMemory(Image image, int channels) : Picture({image.size(), channels, image.channels()}, {}) {
    keep(std::move(image), Box::of(size()));
  }
};

class Cropped final : public Picture {
 public:
  Cropped(const Format& format, const PicturePtr& input, Box box)
      : Picture(format, {input}), box_(box) {}

 private:
  bool see_through(View& view) const override {
    view.crop = view.crop.moved(box_.left, box_.top);
    return true;
  }

  Box box_;
};

class Resized final : public Picture {
 public:
  Resized(const PicturePtr& input, Size size, Filter filter, PillowRule rule)
      : Picture(sized(input, size), {input}), from_(input->size()), filter_(filter), rule_(rule) {}

 private:
  bool see_through(View& view) const override {
    if (view.resizes()) return false;
    view.window = inputs_of(view);
    view.crop = Box::of(from_);
    view.resized = size();
    view.filter = filter_;
    view.vertical_first = resizes_vertically_first(rule_, from_, size());
    return true;
  }

  Size from_;
  Filter filter_;
  PillowRule rule_;
};

class Mirrored final : public Picture {
 public:
  Mirrored(const PicturePtr& input, Turn turn) : Picture(input->format(), {input}), turn_(turn) {}

 private:
  // A filter's weights are not always symmetric, so a flip cannot change places with a resize.
  bool see_through(View& view) const override {
    if (view.resizes()) return false;
    if (turn_.mirror_x) view.crop.left = size().width - view.crop.right();
    if (turn_.mirror_y) view.crop.top = size().height - view.crop.bottom();
    view.flip_x ^= turn_.mirror_x;
    view.flip_y ^= turn_.mirror_y;
    return true;
  }

  Turn turn_;
};

void copy_into(const Image& patch, int left, int top, Image& image) {
  for (int c = 0; c < image.channels(); ++c) {
    for (int y = 0; y < patch.height(); ++y) {
      std::memcpy(image.row(c, top + y) + left, patch.row(c % patch.channels(), y), patch.width());
    }
  }
}

int channels_for(Colour colour, int channels) {
  return channels == 1 || (colour[0] == colour[1] && colour[0] == colour[2]) ? 1 : 3;
}

}  // namespace

PicturePtr of_pixels(Image image, int channels) {
  return std::make_shared<InMemory>(std::move(image), channels);
}

PicturePtr filled(Size size, int channels, Colour colour) {
  require_usual(size);
  const int stored = channels_for(colour, channels);
  return Computed::in_parts({size, channels, stored}, {}, [=](const auto& /*inputs*/, Box box) {
    Image image(box.size(), stored);
    for (int c = 0; c < stored; ++c) std::memset(image.row(c, 0), colour[c], image.plane_stride());
    return image;
  });
}

PicturePtr cropped(const PicturePtr& picture, Box box) {
  require_near(box.left, box.top);
  const Picture::Format format = sized(picture, box.size());
  if (box.inside(picture->size())) return std::make_shared<Cropped>(format, picture, box);
  return pasted(filled(box.size(), format.channels, {}), picture, -box.left, -box.top);
}

PicturePtr resized(const PicturePtr& picture, Size size, Filter filter, PillowRule rule) {
  if (size == picture->size()) return picture;
  return std::make_shared<Resized>(picture, size, filter, rule);
}

PicturePtr turned(const PicturePtr& picture, int orientation) {
  require(orientation >= 1 && orientation <= 8);
  const Turn turn = kExifTurns[orientation - 1];
  PicturePtr result = picture;
  if (turn.mirror_x || turn.mirror_y) result = std::make_shared<Mirrored>(picture, turn);
  if (!turn.swap_axes) return result;
  Picture::Format format = picture->format();
  std::swap(format.size.width, format.size.height);
  return Computed::in_parts(format, {result}, [](const auto& inputs, Box box) {
    return swap_axes(*inputs[0]->pixels({box.top, box.left, box.height, box.width}));
  });
}

PicturePtr warped(const PicturePtr& picture, const Warp& how) {
  require_usual(picture->size());
  for (const LinearMap& map : {how.map.x, how.map.y}) {
    require(std::abs(map.by_x) < 1e3 && std::abs(map.by_y) < 1e3 && std::abs(map.offset) < 1e6);
  }
  require(how.filter == Filter::kNearest || how.filter == Filter::kBilinear ||
          how.filter == Filter::kBicubic);
  Picture::Format format = sized(picture, how.size);
  const int stored = std::max(format.stored_channels, channels_for(how.fill, format.channels));
  format.stored_channels = stored;
  return Computed::at_once(format, picture, [=](Image& image) {
    if (image.channels() == stored) return warp(image, how);
    return warp(render(*source_borrowing(image), View::of(image.size()), stored), how);
  });
}

PicturePtr pasted(const PicturePtr& base, const PicturePtr& patch, int left, int top) {
  require_near(left, top);
  require(base->format().channels == patch->format().channels);
  Picture::Format format = base->format();
  const int stored = std::max(format.stored_channels, patch->format().stored_channels);
  format.stored_channels = stored;
  return Computed::in_parts(format, {base, patch}, [=](const auto& inputs, Box box) {
    Image image = inputs[0]->copy(box, stored);
    const Box covered = box.overlap(Box::of(inputs[1]->size()).moved(left, top));
    if (covered.size().area() > 0) {
      copy_into(*inputs[1]->pixels(covered.moved(-left, -top)), covered.left - box.left,
                covered.top - box.top, image);
    }
    return image;
  });
}

}  // namespace stoker::deferred

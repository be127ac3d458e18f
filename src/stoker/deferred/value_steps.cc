// The steps that change values.
#include <algorithm>
#include <cmath>

#include "stoker/deferred/computed.h"
#include "stoker/deferred/steps.h"
#include "stoker/image/ops/adjust.h"
#include "stoker/image/ops/colour.h"
#include "stoker/image/upright.h"

namespace stoker::deferred {
namespace {

// The same stored channel, shown as another number of equal ones.
class Reshown final : public Picture {
 public:
  Reshown(const PicturePtr& input, int channels) : Picture({input->size(), channels, 1}, {input}) {}

 private:
  bool see_through(View& /*view*/) const override { return true; }
};

// A step that changes each pixel of `stored` channels by itself.
template <class Change>
PicturePtr changed(const PicturePtr& picture, int stored, Change change) {
  const Picture::Format format = {picture->size(), picture->format().channels, stored};
  return Computed::in_parts(format, {picture}, [=](const auto& inputs, Box box) {
    Image image = inputs[0]->copy(box, stored);
    change(image);
    return image;
  });
}

void copy_channel(const Image& from, int channel, Image& to, int place) {
  std::memcpy(to.row(place, 0), from.row(channel, 0), to.plane_stride());
}

}  // namespace

PicturePtr with_channels(const PicturePtr& picture, int channels) {
  require(channels == 1 || channels == 3);
  if (channels == picture->format().channels) return picture;
  if (picture->format().stored_channels == 1) return std::make_shared<Reshown>(picture, channels);
  return Computed::in_parts({picture->size(), 1, 1}, {picture}, [](const auto& inputs, Box box) {
    return grey_of(*inputs[0]->pixels(box));
  });
}

PicturePtr to_hsv(const PicturePtr& picture) {
  require(picture->format().channels == 3);
  return changed(picture, 3, rgb_to_hsv);
}

PicturePtr from_hsv(const PicturePtr& picture) {
  require(picture->format().channels == 3);
  return changed(picture, 3, hsv_to_rgb);
}

PicturePtr hue_shifted(const PicturePtr& picture, uint8_t shift) {
  require(picture->format().channels == 3);
  if (picture->format().stored_channels == 1) return picture;
  return changed(picture, 3, [=](Image& image) { shift_hue(image, shift); });
}

PicturePtr channel_of(const PicturePtr& picture, int channel) {
  require(channel >= 0 && channel < picture->format().channels);
  if (picture->format().stored_channels == 1) return with_channels(picture, 1);
  return Computed::in_parts({picture->size(), 1, 1}, {picture}, [=](const auto& inputs, Box box) {
    Image image(box.size(), 1);
    copy_channel(*inputs[0]->pixels(box), channel, image, 0);
    return image;
  });
}

PicturePtr merged(const Picture::Inputs& channels) {
  require(channels.size() == 3);
  for (const PicturePtr& channel : channels) {
    require(channel->format().channels == 1 && channel->size() == channels[0]->size());
  }
  return Computed::in_parts({channels[0]->size()}, channels, [](const auto& inputs, Box box) {
    Image image(box.size(), 3);
    for (int c = 0; c < 3; ++c) copy_channel(*inputs[c]->pixels(box), 0, image, c);
    return image;
  });
}

PicturePtr looked_up(const PicturePtr& picture, std::span<const int> entries) {
  const Picture::Format& format = picture->format();
  require(entries.size() == size_t{256} * format.channels);
  std::array<ByteTable, 3> tables{};
  for (size_t i = 0; i < entries.size(); ++i) {
    tables[i / 256][i % 256] = static_cast<uint8_t>(std::clamp(entries[i], 0, 255));
  }
  const bool are_alike = format.channels == 1 || (tables[0] == tables[1] && tables[0] == tables[2]);
  return changed(picture, are_alike ? format.stored_channels : 3, [=](Image& image) {
    for (int c = 0; c < image.channels(); ++c) look_up(image, c, tables[c]);
  });
}

PicturePtr blended(const PicturePtr& first, const PicturePtr& second, float share) {
  Picture::Format format = first->format();
  require(format.size == second->size() && format.channels == second->format().channels &&
          std::abs(share) < 1e6F);
  if (share == 0 || share == 1) return share == 0 ? first : second;
  const int stored = std::max(format.stored_channels, second->format().stored_channels);
  format.stored_channels = stored;
  return Computed::in_parts(format, {first, second}, [=](const auto& inputs, Box box) {
    // The first is usually made from the second, and a filter then needs more of it than the box.
    const std::shared_ptr<Image> base = inputs[0]->pixels(box);
    Image image = inputs[1]->copy(box, stored);
    blend(*base, image, share);
    return image;
  });
}

PicturePtr smoothed(const PicturePtr& picture) {
  require(picture->size().width >= 3 && picture->size().height >= 3);
  return Computed::at_once(picture->format(), picture, smooth);
}

PicturePtr blurred(const PicturePtr& picture, std::optional<BlurBox> across,
                   std::optional<BlurBox> down, int passes) {
  require(across && down && passes >= 1 && passes <= 16);
  return Computed::at_once(picture->format(), picture, [=](Image& image) {
    Image columns = blur_columns(swap_axes(image), *across, passes);
    return blur_columns(swap_axes(columns), *down, passes);
  });
}

std::vector<uint32_t> histogram(Picture& picture) {
  const std::shared_ptr<Image> image = picture.pixels(Box::of(picture.size()));
  std::vector<uint32_t> counts;
  std::array<uint32_t, 256> latest{};
  for (int c = 0; c < picture.format().channels; ++c) {
    if (c < image->channels()) latest = histogram_of(*image, c);
    counts.insert(counts.end(), latest.begin(), latest.end());
  }
  return counts;
}

}  // namespace stoker::deferred

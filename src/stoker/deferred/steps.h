// Pictures that build on others, each with the pixels of the Pillow call that its comment names.
// Nothing is computed here. Every function throws UsageError for arguments that it cannot follow,
// which the caller then leaves to Pillow.
#pragma once

#include <span>

#include "stoker/deferred/picture.h"
#include "stoker/image/ops/box_blur.h"
#include "stoker/image/ops/padding.h"
#include "stoker/image/ops/warp.h"
#include "stoker/image/pillow_rule.h"

namespace stoker::deferred {

// A picture of pixels that exist. `channels` is 3, or the image's own count.
PicturePtr of_pixels(Image image, int channels);
// Image.new
PicturePtr filled(Size size, int channels, Colour colour);

// crop. What lies outside the picture is black.
PicturePtr cropped(const PicturePtr& picture, Box box);
// resize
PicturePtr resized(const PicturePtr& picture, Size size, Filter filter, PillowRule rule);
// transpose, by the EXIF orientation, 1 to 8, that asks for it.
PicturePtr turned(const PicturePtr& picture, int orientation);
// transform with AFFINE
PicturePtr warped(const PicturePtr& picture, const Warp& how);
// paste with no mask, of a picture with the same channels.
PicturePtr pasted(const PicturePtr& base, const PicturePtr& patch, int left, int top);

// convert between "L" and "RGB"
PicturePtr with_channels(const PicturePtr& picture, int channels);
// convert between "RGB" and "HSV"
PicturePtr to_hsv(const PicturePtr& picture);
PicturePtr from_hsv(const PicturePtr& picture);
// torchvision's adjust_hue: to HSV, a shift of the hue modulo 256, and back.
PicturePtr hue_shifted(const PicturePtr& picture, uint8_t shift);
// getchannel
PicturePtr channel_of(const PicturePtr& picture, int channel);
// Image.merge, of three pictures of one channel.
PicturePtr merged(const Picture::Inputs& channels);

// point, with 256 entries for each channel. They are clamped to bytes.
PicturePtr looked_up(const PicturePtr& picture, std::span<const int> entries);
// Image.blend
PicturePtr blended(const PicturePtr& first, const PicturePtr& second, float share);
// filter with ImageFilter.SMOOTH
PicturePtr smoothed(const PicturePtr& picture);
// filter with BoxBlur or GaussianBlur
PicturePtr blurred(const PicturePtr& picture, std::optional<BlurBox> across,
                   std::optional<BlurBox> down, int passes);

// histogram: 256 counts for each channel. This one computes the picture.
std::vector<uint32_t> histogram(Picture& picture);

}  // namespace stoker::deferred

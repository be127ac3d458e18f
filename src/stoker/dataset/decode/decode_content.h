// From a field's content to a transformed image. Nothing here depends on where the bytes came from.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "stoker/dataset/store/content.h"
#include "stoker/deferred/file_picture.h"
#include "stoker/image/source.h"
#include "stoker/transform/transform.h"

namespace stoker {

// What to make of one image.
struct DecodePlan {
  const Transform& transform;
  Key key = {};  // for all that is random in the transform
  // Whether the transform gets the image upright, as after Pillow's ImageOps.exif_transpose.
  bool exif_transpose = false;
  // Whether damage outside the part that the transform needs is certain to be found.
  bool check_whole_file = false;
};

// Opens the content as an image, and fills its cache slot if it has one. The content's bytes must
// outlive the source. Throws ImageError and DecoderError.
std::unique_ptr<Source> open_content(const Content& content);

// Like exif_orientation(), but prefers the orientation that came with the content.
int orientation_of(const Content& content);

// Opens the content and applies the plan. Pixels are decoded as late as possible, so the content's
// bytes must outlive the canvas. This call and the canvas throw ImageError and UsageError.
Canvas decode_content(const Content& content, const DecodePlan& plan);

// Like decode_content() for a plan whose transform is empty, but the picture needs no bytes to
// outlive it. Its later errors have the image's `name` and `hint`, as with_image_name() adds them.
PictureMaker defer_content(const Content& content, const DecodePlan& plan, const std::string& name,
                           const std::string& hint);

// What decodes the irregular JPEGs of pictures. Its errors have the image's `name` and `hint`.
deferred::OtherDecoder libjpeg_for(std::string name, std::string hint);

// The errors of decoding do not say which image they are about. Returns `error` with the image's
// `name` in its message, and with `hint` if the image is bad. Other errors come back unchanged.
std::exception_ptr with_image_name(std::exception_ptr error, const std::string& name,
                                   std::string_view hint);

}  // namespace stoker

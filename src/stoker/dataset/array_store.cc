#include "stoker/dataset/array_store.h"

#include <fmt/format.h>

#include <utility>

#include "stoker/image/source.h"

namespace stoker {

ArrayStore::ArrayStore(std::shared_ptr<const uint8_t> pixels, const Layout& layout)
    : pixels_(std::move(pixels)), layout_(layout) {
  const Size size = layout.size;
  if (layout.channels != 1 && layout.channels != 3) {
    throw UsageError(fmt::format(
        "The images have height {}, width {} and {} channels. They must be N x H x W x C with 1 "
        "or 3 channels; for N x C x H x W, pass images.transpose(0, 2, 3, 1).",
        size.height, size.width, layout.channels));
  }
  try {
    check_pixel_count(size.width, size.height);
  } catch (const ImageError& error) {
    throw UsageError(fmt::format("Each image of the array {}.", error.what()));
  }
}

std::string ArrayStore::relative_path(uint64_t index) const { return std::to_string(index); }

std::string ArrayStore::name(uint64_t index) const {
  return fmt::format("image {} of the array", index);
}

Content ArrayStore::content(uint64_t index, ByteView /*stored*/) const {
  const auto [count, size, channels, planar] = layout_;
  const size_t bytes = static_cast<size_t>(size.area()) * channels;
  return {
      {pixels_.get() + index * bytes, bytes}, Content::Encoding::kPixels, {size, channels, planar}};
}

}  // namespace stoker

#include "stoker/dataset/array_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/image/ops/shuffle.h"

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

std::unique_ptr<Source> ArrayStore::open(uint64_t index, ByteView /*bytes*/) const {
  const auto [count, size, channels, planar] = layout_;
  const auto area = static_cast<size_t>(size.area());
  const uint8_t* pixels = pixels_.get() + index * area * channels;
  // A shuffled sample is in no cache. Asking for all of a small one at once overlaps the waits.
  constexpr size_t kMostPrefetched = 4096;
  for (size_t line = 0; line < std::min(area * channels, kMostPrefetched); line += 64) {
    __builtin_prefetch(pixels + line);
  }
  if (!planar)
    return source_of(Image::from_interleaved(pixels, size, channels, channels), channels);
  Image image(size, channels);
  for (int c = 0; c < channels; ++c) {
    split_channels(pixels + c * area, 1, size, {image.row(c, 0), image.row_stride()}, 0);
  }
  return source_of(std::move(image), channels);
}

DataError ArrayStore::explain(uint64_t index, const ImageError& error) const {
  return DataError(fmt::format("{} {}.", name(index), error.what()));
}

}  // namespace stoker

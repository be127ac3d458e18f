#include "stoker/dataset/decode/decode_content.h"

#include <algorithm>
#include <utility>

#include "stoker/dataset/store/bad_image.h"
#include "stoker/deferred/steps.h"
#include "stoker/image/decode.h"
#include "stoker/image/encode.h"
#include "stoker/image/exif.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/ops/shuffle.h"
#include "stoker/image/upright.h"
#include "stoker/storage/out_of_resources.h"

namespace stoker {
namespace {

// A source that owns the bytes of its file.
class OwningSource final : public Source {
 public:
  explicit OwningSource(Bytes file) : bytes_(std::move(file)), source_(open_image(bytes_.view())) {}

  Size size() const override { return source_->size(); }
  int channels() const override { return source_->channels(); }
  int stored_channels() const override { return source_->stored_channels(); }
  void read(Box box, BandSink& sink) override { source_->read(box, sink); }
  void check_whole_file() override { source_->check_whole_file(); }
  Image* pixels() override { return source_->pixels(); }

 private:
  Bytes bytes_;
  std::unique_ptr<Source> source_;
};

Image image_of_pixels(ByteView pixels, const PixelLayout& layout) {
  const auto [size, channels, planar] = layout;
  const auto area = static_cast<size_t>(size.area());
  ensure(pixels.size() == area * channels, "pixels that do not fit their layout");
  // A shuffled sample is not in the CPU's cache. Prefetching all of a small one overlaps the waits.
  constexpr size_t kMostPrefetched = 4096;
  for (size_t line = 0; line < std::min(pixels.size(), kMostPrefetched); line += 64) {
    __builtin_prefetch(pixels.data() + line);
  }
  if (!planar) return Image::from_interleaved(pixels.data(), size, channels, channels);
  Image image(size, channels);
  for (int c = 0; c < channels; ++c) {
    split_channels(pixels.data() + c * area, 1, size, {image.row(c, 0), image.row_stride()}, 0);
  }
  return image;
}

std::unique_ptr<Source> open_as_is(const Content& content) {
  ensure(content.encoding != Content::Encoding::kRecord, "a record where an image should be");
  if (content.encoding == Content::Encoding::kFile) return open_image(content.bytes);
  Image image = content.encoding == Content::Encoding::kRawFile
                    ? from_raw(content.bytes)
                    : image_of_pixels(content.bytes, content.layout);
  const int channels = image.channels();
  return source_of(std::move(image), channels);
}

// What is to become of the content's cache slot.
struct CachedForm {
  std::optional<Bytes> tiles;  // which the slot holds by now
  bool wants_original = false;
};

CachedForm cache_as_tiles(const Content& content) {
  const auto [cache, index, tag] = content.cache_slot;
  if (cache == nullptr) return {};
  // The next epoch may have read the image before this epoch's decoder filled the slot.
  Bytes tiles;
  if (cache->read_slot(index, tag, tiles)) {
    return format_of(tiles.view()) == Format::kTiles ? CachedForm{std::move(tiles)} : CachedForm{};
  }

  const size_t size = content.bytes.size();
  const bool is_jpeg = format_of(content.bytes) == Format::kJpeg;
  if (!cache->has_room(index, is_jpeg ? most_tile_bytes(size) : size)) return {};
  if (!encode_tiles(content.bytes, tiles)) return {std::nullopt, true};
  cache->fill_slot(index, tag, tiles.view(), orientation_of(content));
  return {std::move(tiles)};
}

std::unique_ptr<Source> open_cached(const Content& content, CachedForm form) {
  if (form.tiles) return std::make_unique<OwningSource>(std::move(*form.tiles));
  // Opening comes first, so that a file that cannot be opened is never cached.
  std::unique_ptr<Source> source = open_as_is(content);
  const auto [cache, index, tag] = content.cache_slot;
  if (form.wants_original) cache->fill_slot(index, tag, content.bytes, orientation_of(content));
  return source;
}

int orientation_for(const Content& content, const DecodePlan& plan) {
  if (!plan.exif_transpose) return 1;
  const PillowRule rule = plan.transform.pillow_rule().value_or(kDefaultPillowRule);
  return orientation_under(rule, orientation_of(content));
}

Image stored_pixels_of(Source& source) {
  Image* pixels = source.pixels();
  if (pixels != nullptr) return std::move(*pixels);
  return render(source, View::of(source.size()), source.stored_channels());
}

}  // namespace

std::unique_ptr<Source> open_content(const Content& content) {
  return open_cached(content, cache_as_tiles(content));
}

int orientation_of(const Content& content) {
  if (content.orientation) return *content.orientation;
  return content.encoding == Content::Encoding::kFile ? exif_orientation(content.bytes) : 1;
}

Canvas decode_content(const Content& content, const DecodePlan& plan) {
  std::unique_ptr<Source> source = open_content(content);
  if (plan.check_whole_file) source->check_whole_file();
  Canvas canvas(turn_upright(std::move(source), orientation_for(content, plan)));
  plan.transform.apply(canvas, plan.key);
  return canvas;
}

deferred::OtherDecoder libjpeg_for(std::string name, std::string hint) {
  return [name = std::move(name), hint = std::move(hint)](ByteView file) {
    try {
      return stored_pixels_of(*open_image(file));
    } catch (...) {
      std::rethrow_exception(with_image_name(std::current_exception(), name, hint));
    }
  };
}

PictureMaker defer_content(const Content& content, const DecodePlan& plan, const std::string& name,
                           const std::string& hint) {
  const deferred::OtherDecoder with_libjpeg = libjpeg_for(name, hint);
  const int orientation = orientation_for(content, plan);
  CachedForm form = cache_as_tiles(content);
  if (content.encoding == Content::Encoding::kFile && !form.wants_original) {
    const auto file =
        std::make_shared<const Bytes>(form.tiles ? std::move(*form.tiles) : Bytes(content.bytes));
    if (PicturePtr first = deferred::of_file(file, with_libjpeg)) {
      return [=]() mutable {
        const PicturePtr picture =
            first ? std::exchange(first, nullptr) : deferred::of_file(file, with_libjpeg);
        return deferred::turned(deferred::with_channels(picture, 3), orientation);
      };
    }
  }
  const std::unique_ptr<Source> source = open_cached(content, {std::nullopt, form.wants_original});
  const PicturePtr decoded = deferred::of_pixels(stored_pixels_of(*source), source->channels());
  return [=] { return deferred::turned(decoded, orientation); };
}

std::exception_ptr with_image_name(std::exception_ptr error, const std::string& name,
                                   std::string_view hint) {
  try {
    std::rethrow_exception(std::move(error));
  } catch (const ImageError& cause) {
    return std::make_exception_ptr(bad_image(name, cause, hint));
  } catch (const UsageError& cause) {
    return std::make_exception_ptr(UsageError(name + ": " + cause.what()));
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(OutOfMemory::for_image(name));
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace stoker

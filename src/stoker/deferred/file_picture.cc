#include "stoker/deferred/file_picture.h"

#include <array>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/image/decoders.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"

namespace stoker::deferred {
namespace {

using SharedBytes = std::shared_ptr<const Bytes>;

SharedBytes shared(Bytes bytes) { return std::make_shared<const Bytes>(std::move(bytes)); }

// How many views this thread has taken of the latest file. The next will probably get as many.
thread_local int views_of_latest_file = 0;

class FilePicture final : public Picture {
 public:
  // The source reads `file`.
  FilePicture(SharedBytes file, std::unique_ptr<Source> source, OtherDecoder other)
      : Picture({source->size(), source->stored_channels(), source->stored_channels()}, {}),
        // A crop needs nearly all of a JPEG's Huffman decoding, but only its own tiles.
        most_separate_views_(format_of(file->view()) == stoker::Format::kTiles ? 2 : 1),
        file_(std::move(file)),
        source_(std::move(source)),
        other_(std::move(other)) {}

 private:
  bool decode(const View& view, RowSink& sink) override {
    const int expected = views_ == 0 ? views_of_latest_file : views_ + 1;
    views_of_latest_file = ++views_;
    const Box whole = Box::of(size());
    if (expected > most_separate_views_ && !has(whole)) {
      // Damage that lies outside the view must not matter.
      try_decoding([&] { keep(part(whole), whole); });
    }
    if (has(inputs_of(view))) return false;
    if (try_decoding([&] { stoker::render(*source_, view, sink); })) return true;
    keep(by_other_decoder(), whole);
    return false;
  }

  Image make(const Inputs& /*inputs*/, Box box) override {
    Image image;
    if (try_decoding([&] { image = part(box); })) return image;
    image = by_other_decoder();
    return stoker::render(*source_borrowing(image), View::of(box), image.channels());
  }

  size_t own_bytes() const override { return file_->size(); }

  Image part(Box box) { return stoker::render(*source_, View::of(box), format().channels); }

  template <class Decode>
  static bool try_decoding(const Decode& decode) try {
    decode();
    return true;
  } catch (const ImageError&) {
    return false;
  }

  Image by_other_decoder() const {
    if (!other_) throw ImageError("has an irregular scan");
    return other_(file_->view());
  }

  const int most_separate_views_;
  SharedBytes file_;
  std::unique_ptr<Source> source_;
  OtherDecoder other_;
  int views_ = 0;
};

}  // namespace

PicturePtr of_file(SharedBytes file, OtherDecoder other) {
  const Format format = format_of(file->view());
  std::unique_ptr<Source> source = format == Format::kTiles  ? open_tiles(file->view())
                                   : format == Format::kJpeg ? open_whole_jpeg(file->view())
                                                             : nullptr;
  if (!source) return nullptr;
  return std::make_shared<FilePicture>(std::move(file), std::move(source), std::move(other));
}

OpenedJpeg of_jpeg(ByteView file, SampleCache* cache, OtherDecoder other) {
  if (format_of(file) != Format::kJpeg) return {};
  const uint64_t key = cache == nullptr ? 0 : hash64(file);
  const uint64_t tag = hash64(raw_bytes(std::array<uint64_t, 2>{key, file.size()}));
  Bytes tiles;
  if (cache != nullptr && cache->read(cache->find(key), tag, tiles)) {
    return {of_file(shared(std::move(tiles)), std::move(other)), true};
  }
  const bool fills = cache != nullptr && cache->has_room(key, most_tile_bytes(file.size()));
  if (!fills) {
    if (PicturePtr picture = of_file(shared(Bytes(file)), other)) return {std::move(picture)};
  }
  if (!encode_tiles(file, tiles))
    return {fills ? of_file(shared(Bytes(file)), std::move(other)) : nullptr};
  if (fills) cache->put(key, tag, tiles.view(), 0);
  return {of_file(shared(std::move(tiles)), std::move(other))};
}

}  // namespace stoker::deferred

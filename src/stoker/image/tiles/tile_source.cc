#include <fmt/format.h>

#include "stoker/image/decoders.h"
#include "stoker/image/tiles/tile_bands.h"
#include "stoker/image/tiles/tile_kernel.h"

namespace stoker {
namespace {

using namespace tiles;

[[noreturn]] void damaged(std::string_view how) {
  throw ImageError(fmt::format("holds damaged tiles: {}", how));
}

Header read_header(ByteView file) {
  if (file.size() < sizeof(Header)) damaged("the header is cut short");
  const auto header = load<Header>(file.data());
  if (header.version != kVersion) {
    throw ImageError(fmt::format("holds tiles of version {}, and this Stoker reads version {}",
                                 header.version, kVersion));
  }
  const auto is_step = [](int step) { return step == 1 || step == 2; };
  if ((header.components != 1 && header.components != 3) || !is_step(header.chroma_step_x) ||
      !is_step(header.chroma_step_y)) {
    damaged("the header names an unknown sampling");
  }
  check_pixel_count(header.width, header.height);
  if (file.size() < header.directory_end()) damaged("the directory is cut short");
  return header;
}

class TileSource final : public Source, Samples {
 public:
  explicit TileSource(ByteView file) : file_(file), header_(read_header(file)) {
    for (int index = 0; index < header_.components; ++index) {
      multipliers_[index] =
          multipliers_of(load<Quantization>(file.data() + header_.quantization_offset(index)));
    }
  }

  Size size() const override { return header_.samples(0); }
  int stored_channels() const override { return header_.components; }
  void read(Box box, BandSink& sink) override { read_bands(header_, *this, box, sink); }

 private:
  void decode_row(int component, int row, int first, int count, Lines columns) override {
    const size_t sizes = load<uint32_t>(file_.data() + header_.directory_offset(component, row));
    size_t start = sizes + header_.tiles(component).width * sizeof(uint16_t);
    if (start > file_.size()) damaged("a row starts past the end");
    const uint8_t* size = file_.data() + sizes;
    for (int tile = 0; tile < first; ++tile, size += sizeof(uint16_t)) {
      start += load<uint16_t>(size);
    }
    if (start > file_.size() ||
        !decode({size, count, file_.subspan(start)}, multipliers_[component], columns)) {
      damaged("a tile does not have its stated size");
    }
  }

  ByteView file_;
  Header header_;
  std::array<Multipliers, 3> multipliers_{};
};

}  // namespace

std::unique_ptr<Source> open_tiles(ByteView file) { return std::make_unique<TileSource>(file); }

}  // namespace stoker

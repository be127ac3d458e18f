// The two formats of our own in which a pack holds images: tiles and raw pixels.
#include "pictures.h"
#include "promises.h"
#include "stoker/image/decode.h"
#include "stoker/image/encode.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/tiles/tile_format.h"
#include "stoker/image/upright.h"
#include "stoker/math/random.h"

namespace stoker::fuzz {
namespace {

void read_tiles(std::string_view bytes, const Reading& reading, int orientation) {
  const std::vector<uint8_t> file = exact(bytes);
  if (format_of(file) != Format::kTiles) return;
  std::unique_ptr<Source> source;
  if (!accepts<ImageError>([&] { source = turn_upright(open_image(file), orientation); })) return;
  Box box = reading.box_in(source->size());
  if (source->size().area() > kMostDecodedPixels) {
    box = {box.left, box.top, std::min(box.width, 70), std::min(box.height, 70)};
    reading.read(*source, box);
    return;
  }
  const std::optional<test::Pixels> part = reading.read(*source, box);
  if (const auto whole = reading.read(*source, Box::of(source->size()))) {
    expect(part == part_of(*whole, box), "a box has the pixels that the whole image has there");
  }
}

void tile_bytes(Input& in) {
  const Reading reading(in);
  const int orientation = in.byte();
  read_tiles(in.rest(), reading, orientation);
}

Seeds tile_seeds() {
  Seeds seeds;
  for (const std::string& jpeg : sample_jpegs()) {
    Bytes file;
    expect(encode_tiles(as_bytes(jpeg), file), "a sound JPEG becomes tiles");
    seeds.push_back(Reading::seed() + static_cast<char>(seeds.size()) + string_of(file));
  }
  return seeds;
}

// A changed width spoils the sizes after it, so here they follow from the widths.
std::string chosen_tile(Input& in, Random& random) {
  const uint8_t count = in.below(tiles::kCoefficients + 2);
  const uint8_t widest = in.below(16);
  std::string tile = choices({count, in.byte(), in.byte()});
  size_t payload = 0;
  for (int k = 0; k < count; ++k) {
    const int width = random.chance(0.5) ? widest : random.between(0, widest);
    if (k % 2 == 0) tile += '\0';
    tile.back() = static_cast<char>(tile.back() | width << (k % 2 * 4));
    payload += 2 * width;
  }
  for (; payload > 0; --payload) tile += static_cast<char>(random.bits());
  return tile;
}

void chosen_tiles(Input& in) {
  const Reading reading(in);
  const int orientation = in.below(16);
  const tiles::Header header{.components = in.pick<uint8_t>({1, 3}),
                             .chroma_step_x = in.pick<uint8_t>({1, 2}),
                             .chroma_step_y = in.pick<uint8_t>({1, 2}),
                             .width = static_cast<uint16_t>(1 + in.below(140)),
                             .height = static_cast<uint16_t>(1 + in.below(140))};
  Random random(Key(in.byte()));
  std::string file(header.directory_end(), in.pick<char>({0, 1, 127, -1}));
  store(address_in(file, 0), header);
  for (int component = 0; component < header.components; ++component) {
    const Size count = header.tiles(component);
    for (int row = 0; row < count.height; ++row) {
      const auto sizes = static_cast<uint32_t>(file.size());
      store(address_in(file, header.directory_offset(component, row)), sizes);
      file.resize(sizes + 2 * count.width);
      for (int column = 0; column < count.width; ++column) {
        const std::string tile = chosen_tile(in, random);
        store(address_in(file, sizes + 2 * column), static_cast<uint16_t>(tile.size()));
        file += tile;
      }
    }
  }
  read_tiles(file, reading, orientation);
}

void raw_pixels(Input& in) {
  const std::vector<uint8_t> file = exact(in.rest());
  accepts<ImageError>([&] {
    expect(as_text(to_raw(from_raw(file)).view()) == as_text(file), "raw pixels have one spelling");
  });
}

Seeds raw_seeds() {
  return {string_of(to_raw(test::draw({9, 2}, 1, 1).image())),
          string_of(to_raw(test::draw({33, 3}, 2, 3).image()))};
}

}  // namespace

Target tiles_target() {
  return {"tiles",
          {{"bytes", tile_bytes, tile_seeds},
           {"chosen", chosen_tiles, noise},
           {"raw", raw_pixels, raw_seeds}}};
}

}  // namespace stoker::fuzz

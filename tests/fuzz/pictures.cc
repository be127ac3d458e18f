#include "pictures.h"

#include <future>

#include "promises.h"

namespace stoker::fuzz {
namespace {

class Gatherer final : public BandSink {
 public:
  Gatherer(Box box, int stored_channels)
      : pixels{box.size(), 3, std::vector<uint8_t>(box.size().area() * 3)},
        next_row(box.top),
        box_(box),
        stored_channels_(stored_channels) {}

  void write(const Band& band) override {
    expect(band.top <= next_row && band.top + kBandRows > next_row, "bands adjoin");
    uint8_t* to = pixels.bytes.data() + 3 * box_.width * (next_row - box_.top);
    for (; next_row < std::min(band.top + kBandRows, box_.bottom()); ++next_row) {
      const uint8_t* from = band.columns + (next_row - band.top);
      const int step = stored_channels_ == 1 ? 0 : kBandRows;
      for (int x = 0; x < box_.width; ++x, to += 3, from += stored_channels_ * kBandRows) {
        to[0] = from[0];
        to[1] = from[step];
        to[2] = from[2 * step];
      }
    }
  }

  test::Pixels pixels;
  int next_row;

 private:
  Box box_;
  int stored_channels_;
};

}  // namespace

Reading::Reading(Input& in)
    : shares_{in.byte(), in.byte(), in.byte(), in.byte()}, on_new_thread_(in.below(4) == 3) {}

Box Reading::box_in(Size size) const {
  const int left = size.width * shares_.left / 256;
  const int top = size.height * shares_.top / 256;
  return {left, top, 1 + (size.width - left) * shares_.width / 256,
          1 + (size.height - top) * shares_.height / 256};
}

std::optional<test::Pixels> Reading::read(Source& source, Box box) const {
  Gatherer gatherer(box, source.stored_channels());
  const auto gather = [&] { return accepts<ImageError>([&] { source.read(box, gatherer); }); };
  if (!(on_new_thread_ ? std::async(std::launch::async, gather).get() : gather())) return {};
  expect(gatherer.next_row == box.bottom(), "the bands cover the box");
  return std::move(gatherer.pixels);
}

test::Pixels part_of(const test::Pixels& pixels, Box box) {
  test::Pixels part{box.size(), 3, {}};
  for (int y = box.top; y < box.bottom(); ++y) {
    const uint8_t* row = pixels.bytes.data() + 3 * (y * pixels.size.width + box.left);
    part.bytes.insert(part.bytes.end(), row, row + 3 * box.width);
  }
  return part;
}

Seeds sample_jpegs() {
  Seeds files;
  const auto add = [&](Size size, int channels, const test::JpegOptions& options) {
    files.push_back(
        string_of(test::encode_jpeg(test::draw(size, files.size(), channels), options)));
  };
  add({8, 8}, 1, {.quality = 100, .luma_x = 1, .luma_y = 1});
  add({35, 9}, 1, {.quality = 50, .luma_x = 1, .luma_y = 1, .restart_interval = 2});
  add({17, 17}, 3, {.luma_x = 1, .luma_y = 1});
  add({70, 10}, 3, {.quality = 30, .luma_y = 1});
  add({10, 70}, 3, {.quality = 30, .luma_x = 1});
  add({67, 69}, 3, {.quality = 10});
  add({33, 20}, 3, {.restart_interval = 1});
  add({20, 20}, 3, {.progressive = true});
  return files;
}

}  // namespace stoker::fuzz

#include "stoker/image/jpeg/scan_tiles.h"

#include <algorithm>

namespace stoker {

ScanTiles::ScanTiles(const JpegReader& reader, const tiles::Header& whole, Box box, bool checks_all)
    : scan_(reader, checks_all), header_(whole) {
  const Size mcu = reader.mcu_size();
  // Upsampling looks one pixel further.
  const int reach_x = whole.chroma_step_x - 1;
  const int reach_y = whole.chroma_step_y - 1;
  mcus_.left = std::max(box.left - reach_x, 0) / mcu.width;
  mcus_.top = std::max(box.top - reach_y, 0) / mcu.height;
  mcus_.width =
      divide_up(std::min<int>(box.right() + reach_x, whole.width), mcu.width) - mcus_.left;
  mcus_.height =
      divide_up(std::min<int>(box.bottom() + reach_y, whole.height), mcu.height) - mcus_.top;
  header_.width -= mcus_.left * mcu.width;
  header_.height -= mcus_.top * mcu.height;
  part_ = {mcus_.left * mcu.width, mcus_.top * mcu.height, header_.width, header_.height};

  for (int index = 0, first = 0; index < whole.components; ++index) {
    const Size blocks = reader.blocks_in_mcu(index);
    const Size samples = header_.samples(index);
    components_[index] = {blocks.width - 1,
                          blocks.height - 1,
                          first,
                          {std::min(divide_up(samples.width, 8), mcus_.width * blocks.width),
                           std::min(divide_up(samples.height, 8), mcus_.height * blocks.height)}};
    first += blocks.width * blocks.height;
  }

  // A row of chroma tiles that is twice as high starts below the luma that needs its first samples.
  ring_rows_ = (whole.chroma_step_y == 1 ? 1 : 3) * tiles::kSide / mcu.height;
  row_coefficients_ = ptrdiff_t{tiles::kCoefficients} * scan_.blocks_in_mcu() * mcus_.width +
                      ptrdiff_t{mcus::kSpareCoefficients};
  thread_local Bytes ring;
  ring.reset(sizeof(int16_t) * row_coefficients_ * ring_rows_);
  ring_ = reinterpret_cast<int16_t*>(ring.data());
}

tiles::Blocks ScanTiles::blocks(int component, int column, int row) {
  const Component& own = components_[component];
  const int rows = std::clamp(own.kept.height - 4 * row, 0, 4);
  const int columns = std::clamp(own.kept.width - 4 * column, 0, 4);
  tiles::Blocks blocks{};
  for (int down = 0; down < rows; ++down) {
    const int y = 4 * row + down;
    for (; rows_read_ <= y >> own.shift_y; ++rows_read_) {
      scan_.read((mcus_.top + rows_read_) * scan_.mcus().width + mcus_.left, mcus_.width,
                 mcu_row(rows_read_));
    }
    const int16_t* line = mcu_row(y >> own.shift_y);
    const int first = own.first + ((y & own.shift_y) << own.shift_x);
    for (int across = 0; across < columns; ++across) {
      const int x = 4 * column + across;
      const ptrdiff_t block =
          (x >> own.shift_x) * scan_.blocks_in_mcu() + first + (x & own.shift_x);
      blocks[4 * across + down] = line + block * tiles::kCoefficients;
    }
  }
  return blocks;
}

}  // namespace stoker

// Sorts the blocks of a JPEG's scan into tiles, for the part of the image that is asked for.
#pragma once

#include <array>

#include "stoker/image/jpeg/jpeg_scan.h"
#include "stoker/image/tiles/tile_format.h"

namespace stoker {

// A thread may use one ScanTiles at a time. Every call may throw IrregularJpeg.
class ScanTiles {
 public:
  // Keeps the blocks that the pixels of `box` depend on. JpegScan suits the reader, and `whole`
  // describes its image.
  ScanTiles(const JpegReader& reader, const tiles::Header& whole, Box box, bool checks_all);

  // Tiles count from this part's corner, which is an MCU's. It ends where the image does.
  Box part() const { return part_; }
  const tiles::Header& header() const { return header_; }

  // Null for blocks that are outside the image or were not kept. Valid until a call for another
  // row. Rows are asked for from the top, and chroma at most one row ahead of luma.
  tiles::Blocks blocks(int component, int column, int row);

  void finish() { scan_.finish(); }

 private:
  struct Component {
    int shift_x = 0;  // 1 where an MCU has two blocks across
    int shift_y = 0;
    int first = 0;  // block of the MCU
    Size kept;      // blocks
  };

  int16_t* mcu_row(int row) const { return ring_ + row % ring_rows_ * row_coefficients_; }

  JpegScan scan_;
  Box mcus_;  // that are kept
  Box part_;
  tiles::Header header_;
  std::array<Component, 3> components_;
  int16_t* ring_;  // the latest rows of MCUs
  int ring_rows_;
  ptrdiff_t row_coefficients_;
  int rows_read_ = 0;
};

}  // namespace stoker

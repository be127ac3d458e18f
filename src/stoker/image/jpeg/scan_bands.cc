#include "stoker/image/jpeg/scan_bands.h"

#include <vector>

#include "stoker/image/jpeg/jpeg_tiling.h"
#include "stoker/image/jpeg/scan_tiles.h"
#include "stoker/image/tiles/tile_bands.h"
#include "stoker/image/tiles/tile_kernel.h"

namespace stoker {
namespace {

class ScanSamples final : public tiles::Samples {
 public:
  ScanSamples(ScanTiles& scan, const JpegTiling& tiling) : scan_(scan) {
    for (int index = 0; index < tiling.header.components; ++index) {
      scalings_[index] = tiles::Scaling(tiling.steps[index]);
    }
  }

  void decode_row(int component, int row, int first, int count, Lines columns) override {
    thread_local std::vector<tiles::Blocks> run;
    run.resize(count);
    for (int i = 0; i < count; ++i) run[i] = scan_.blocks(component, first + i, row);
    if (!tiles::decode(run, scalings_[component], columns)) throw IrregularJpeg();
  }

 private:
  ScanTiles& scan_;
  std::array<tiles::Scaling, 3> scalings_;
};

// Moves bands from a part's rows to the image's, and notes how far they have come.
class PlacedBands final : public BandSink {
 public:
  PlacedBands(BandSink& sink, int top, int& next_row)
      : sink_(sink), top_(top), next_row_(next_row) {}

  void write(const Band& band) override {
    sink_.write({band.columns, top_ + band.top});
    next_row_ = top_ + band.top + kBandRows;
  }

 private:
  BandSink& sink_;
  int top_;
  int& next_row_;
};

}  // namespace

ScanProgress read_scan(const JpegReader& reader, Box box, bool checks_whole_file, BandSink& sink) {
  ScanProgress progress = {box.top, false};
  if (!JpegScan::suits(reader)) return progress;
  const std::optional<JpegTiling> tiling = tiling_of(reader);
  if (!tiling) return progress;
  try {
    ScanTiles scan(reader, tiling->header, box, checks_whole_file);
    ScanSamples samples(scan, *tiling);
    const Box part = scan.part();
    PlacedBands bands(sink, part.top, progress.next_row);
    tiles::read_bands(scan.header(), samples,
                      {box.left - part.left, box.top - part.top, box.width, box.height}, bands);
    if (checks_whole_file) scan.finish();
  } catch (const IrregularJpeg&) {
    return progress;
  }
  return {progress.next_row, true};
}

}  // namespace stoker

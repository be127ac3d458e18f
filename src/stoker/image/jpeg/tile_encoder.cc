#include "stoker/image/jpeg/tile_encoder.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "stoker/image/format.h"
#include "stoker/image/jpeg/jpeg_tiling.h"
#include "stoker/image/jpeg/scan_tiles.h"
#include "stoker/image/source.h"
#include "stoker/image/tiles/tile_kernel.h"

namespace stoker {
namespace {

using namespace tiles;

// The blocks of any JPEG, all read by libjpeg. Throws ImageError.
class LibjpegTiles {
 public:
  explicit LibjpegTiles(JpegReader& reader) : reader_(reader) {
    reader.run([&](j_decompress_ptr info) { arrays_ = jpeg_read_coefficients(info); });
  }

  // Valid until the next call.
  Blocks blocks(int component, int column, int row) {
    const jpeg_component_info& part = reader_.info().comp_info[component];
    const int rows = std::min(static_cast<int>(part.height_in_blocks) - 4 * row, 4);
    const int columns = std::min(static_cast<int>(part.width_in_blocks) - 4 * column, 4);
    // libjpeg keeps all blocks in memory, so the pointers stay valid.
    std::array<JBLOCKROW, 4> lines{};
    reader_.run([&](j_decompress_ptr info) {
      auto* common = reinterpret_cast<j_common_ptr>(info);
      for (int y = 0; y < rows; ++y) {
        lines[y] =
            *info->mem->access_virt_barray(common, arrays_[component], 4 * row + y, 1, FALSE);
      }
    });
    Blocks blocks{};
    for (int x = 0; x < columns; ++x) {
      for (int y = 0; y < rows; ++y) {
        const JCOEF* block = lines[y][4 * column + x];
        auto& zigzag = zigzags_[4 * x + y];
        for (size_t k = 0; k < kCoefficients; ++k) zigzag[k] = block[kZigzag[k]];
        blocks[4 * x + y] = zigzag.data();
      }
    }
    return blocks;
  }

 private:
  alignas(64) std::array<std::array<int16_t, kCoefficients>, kBlocks> zigzags_{};
  JpegReader& reader_;
  jvirt_barray_ptr* arrays_ = nullptr;
};

// One component's part of the file.
class TileRows {
 public:
  void clear(const Quantization& steps) {
    scaling_ = Scaling(steps);
    bytes_.reset(0);
    starts_.clear();
  }

  // Returns false for a block beyond the kernels' bounds.
  template <class Tiles>
  bool append(Tiles& tiles, int component, int columns) {
    const int row = static_cast<int>(starts_.size());
    const size_t sizes = starts_.emplace_back(bytes_.size());
    size_t end = sizes + columns * sizeof(uint16_t);
    bytes_.resize(end + columns * kMostEncodedBytes);
    for (int column = 0; column < columns; ++column) {
      const size_t size =
          encode(tiles.blocks(component, column, row), scaling_, bytes_.data() + end);
      if (size == 0) return false;
      store(bytes_.data() + sizes + column * sizeof(uint16_t), static_cast<uint16_t>(size));
      end += size;
    }
    bytes_.resize(end);
    return true;
  }

  size_t size() const { return bytes_.size(); }

  void write(size_t directory, Bytes& file) const {
    for (const size_t start : starts_) {
      store(file.data() + directory, static_cast<uint32_t>(file.size() + start));
      directory += sizeof(uint32_t);
    }
    file.append(bytes_.view());
  }

 private:
  Scaling scaling_;
  Bytes bytes_;
  std::vector<size_t> starts_;
};

template <class Tiles>
bool write_tiles(Tiles& tiles, const JpegTiling& tiling, size_t jpeg_bytes, Bytes& out) {
  const Header& header = tiling.header;
  const size_t most_bytes =
      std::min<size_t>(2 * jpeg_bytes + 1024, std::numeric_limits<uint32_t>::max());
  thread_local std::array<TileRows, 3> parts;
  for (int index = 0; index < header.components; ++index) parts[index].clear(tiling.steps[index]);
  // A scan brings the components together, from the top down.
  for (int row = 0; row < header.tiles(0).height; ++row) {
    size_t size = header.directory_end();
    for (int index = 0; index < header.components; ++index) {
      const bool starts_row = index == 0 || row % header.chroma_step_y == 0;
      if (starts_row && !parts[index].append(tiles, index, header.tiles(index).width)) return false;
      size += parts[index].size();
    }
    if (size > most_bytes) return false;
  }
  out.reset(header.directory_end());
  store(out.data(), header);
  for (int index = 0; index < header.components; ++index) {
    store(out.data() + header.quantization_offset(index), tiling.steps[index]);
    parts[index].write(header.directory_offset(index, 0), out);
  }
  return true;
}

// Nothing if the file is irregular.
std::optional<bool> encode_scan(const JpegReader& reader, size_t jpeg_bytes, Bytes& out) try {
  const std::optional<JpegTiling> tiling = tiling_of(reader);
  if (!tiling || reader.warned()) return false;
  ScanTiles tiles(reader, tiling->header, Box::of(tiling->header.samples(0)), true);
  if (!write_tiles(tiles, *tiling, jpeg_bytes, out)) return false;
  tiles.finish();
  return true;
} catch (const IrregularJpeg&) {
  return std::nullopt;
}

}  // namespace

bool encode_tiles(ByteView file, Bytes& tiles) try {
  if (format_of(file) != Format::kJpeg) return false;
  JpegReader reader(file);
  if (JpegScan::suits(reader)) {
    if (const std::optional<bool> done = encode_scan(reader, file.size(), tiles)) return *done;
  }
  if (!has_tile_sampling(reader)) return false;
  LibjpegTiles blocks(reader);
  const std::optional<JpegTiling> tiling = tiling_of(reader);
  if (!tiling || reader.warned() || reader.smooths()) return false;
  return write_tiles(blocks, *tiling, file.size(), tiles);
} catch (const ImageError&) {
  return false;
}

}  // namespace stoker

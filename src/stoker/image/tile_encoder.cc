#include "stoker/image/tile_encoder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <optional>

#include "stoker/image/format.h"
#include "stoker/image/jpeg_reader.h"
#include "stoker/image/source.h"
#include "stoker/image/tile_format.h"

namespace stoker {
namespace {

using namespace tiles;

// One coefficient of all the blocks of a tile.
using Lanes = std::array<int16_t, kBlocks>;

// The header for a JPEG whose colours and sampling tiles can reproduce.
std::optional<Header> header_for(const jpeg_decompress_struct& info) {
  Header header;
  header.components = static_cast<uint8_t>(info.num_components);
  header.width = static_cast<uint16_t>(info.image_width);
  header.height = static_cast<uint16_t>(info.image_height);
  if (info.jpeg_color_space == JCS_GRAYSCALE) return header;
  if (info.jpeg_color_space != JCS_YCbCr) return std::nullopt;

  const auto step = [](int luma, int blue, int red) -> uint8_t {
    if (blue != red) return 0;
    return luma == blue ? 1 : luma == 2 * blue ? 2 : 0;
  };
  const jpeg_component_info* part = info.comp_info;
  header.chroma_step_x = step(part[0].h_samp_factor, part[1].h_samp_factor, part[2].h_samp_factor);
  header.chroma_step_y = step(part[0].v_samp_factor, part[1].v_samp_factor, part[2].v_samp_factor);
  if (header.chroma_step_x == 0 || header.chroma_step_y == 0) return std::nullopt;
  // libjpeg upsamples such narrow images with another filter.
  if (header.chroma_step_x == 2 && header.width <= 4) return std::nullopt;
  return header;
}

// One pass of the IDCT down the columns, written out as rows.
std::array<int, kCoefficients> idct_pass(const std::array<int, kCoefficients>& in, int shift) {
  std::array<int, kCoefficients> out{};
  for (size_t column = 0; column < 8; ++column) {
    for (size_t k = 0; k < 4; ++k) {
      int even = 1 << (shift - 1);
      int odd = 0;
      for (size_t i = 0; i < 8; i += 2) {
        even += kIdct[k][i] * in[8 * i + column];
        odd += kIdct[k][i + 1] * in[8 * (i + 1) + column];
      }
      out[8 * column + k] = (even + odd) >> shift;
      out[8 * column + 7 - k] = (even - odd) >> shift;
    }
  }
  return out;
}

// Whether every build of libjpeg agrees on this block. Beyond these bounds its C code wraps around
// where its SIMD code saturates. No encoder of real pixels gets near them.
bool is_tame(const JCOEF* block, const UINT16* steps) {
  std::array<int, kCoefficients> values;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  int total = 0;
  for (size_t i = 0; i < kCoefficients; ++i) {
    values[i] = block[i] * steps[i];
    total += std::min(std::abs(values[i]), 2 * kMaxNorm);
  }
  // The sum bounds the norm, and a coefficient moves a sample by less than a quarter of itself.
  if (total <= kMaxNorm) return true;

  int64_t energy = 0;
  for (const int value : values) {
    if (std::abs(value) > kMaxNorm) return false;
    energy += int64_t{value} * value;
  }
  if (energy > int64_t{kMaxNorm} * kMaxNorm) return false;
  return std::ranges::all_of(idct_pass(idct_pass(values, 11), 18),
                             [](int sample) { return sample >= -512 && sample <= 511; });
}

// The bits that hold each value in two's complement. Eleven would let one straddle three bytes.
int width_of(const Lanes& values) {
  uint16_t magnitudes = 0;
  uint16_t any = 0;
  for (const int16_t value : values) {
    magnitudes |= static_cast<uint16_t>(value ^ (value >> 15));
    any |= static_cast<uint16_t>(value);
  }
  const int width = any == 0 ? 0 : static_cast<int>(std::bit_width(magnitudes)) + 1;
  return width == 11 ? 12 : width;
}

// Writes 2 * width bytes, and anything to the 8 after them.
uint8_t* put_packed(const Lanes& values, int width, uint8_t* to) {
  const uint64_t mask = (uint64_t{1} << width) - 1;
  uint64_t pending = 0;
  int bits = 0;
  for (size_t lane = 0; lane < kBlocks; lane += 4) {
    for (size_t i = 0; i < 4; ++i, bits += width) {
      pending |= (static_cast<uint64_t>(values[lane + i]) & mask) << bits;
    }
    store(to, pending);
    to += bits / 8;
    pending >>= bits / 8 * 8;
    bits %= 8;
  }
  return to;
}

class Tile {
 public:
  void set_block(size_t lane, const JCOEF* block) {
    for (size_t k = 0; k < kCoefficients; ++k) values_[k][lane] = block[kZigzag[k]];
    present_ |= 1U << lane;
  }

  // Returns the bytes that it took.
  uint16_t append_to(Bytes& out) {
    const int16_t base = centre_dc();
    std::array<uint8_t, kCoefficients> widths{};
    size_t count = 0;
    for (size_t k = 0; k < kCoefficients; ++k) {
      widths[k] = static_cast<uint8_t>(width_of(values_[k]));
      if (widths[k] != 0) count = k + 1;
    }

    const size_t start = out.size();
    out.resize(start + kTileHeaderBytes + kCoefficients / 2 + sizeof values_);
    uint8_t* to = out.data() + start;
    to[0] = static_cast<uint8_t>(count);
    store(to + 1, base);
    to += kTileHeaderBytes;
    for (size_t k = 0; k < count; k += 2) *to++ = widths[k] | widths[k + 1] << 4;
    for (size_t k = 0; k < count; ++k) {
      if (widths[k] != 0) to = put_packed(values_[k], widths[k], to);
    }
    out.resize(static_cast<size_t>(to - out.data()));
    return static_cast<uint16_t>(out.size() - start);
  }

 private:
  // Makes the DC values relative to the middle of their range. Blocks outside the image stay 0.
  int16_t centre_dc() {
    int16_t low = values_[0][0];
    int16_t high = low;
    for (size_t lane = 0; lane < kBlocks; ++lane) {
      if ((present_ >> lane & 1) == 0) continue;
      low = std::min(low, values_[0][lane]);
      high = std::max(high, values_[0][lane]);
    }
    const auto base = static_cast<int16_t>((low + high + 1) >> 1);
    for (size_t lane = 0; lane < kBlocks; ++lane) {
      if ((present_ >> lane & 1) != 0) values_[0][lane] -= base;
    }
    return base;
  }

  std::array<Lanes, kCoefficients> values_{};
  uint32_t present_ = 0;  // a bit a lane
};

bool append_tile_row(JpegReader& reader, jvirt_barray_ptr blocks, const jpeg_component_info& part,
                     JDIMENSION row, Bytes& out) {
  // libjpeg keeps all blocks in memory, so the pointers stay valid.
  std::array<JBLOCKROW, 4> block_rows{};
  const JDIMENSION rows = std::min(4U, part.height_in_blocks - 4 * row);
  reader.run([&](j_decompress_ptr info) {
    auto* common = reinterpret_cast<j_common_ptr>(info);
    for (JDIMENSION y = 0; y < rows; ++y) {
      block_rows[y] = *info->mem->access_virt_barray(common, blocks, 4 * row + y, 1, FALSE);
    }
  });

  const size_t sizes = out.size();
  const size_t columns = divide_up(part.width_in_blocks, 4);
  out.resize(sizes + columns * sizeof(uint16_t));
  for (size_t column = 0; column < columns; ++column) {
    Tile tile;
    for (size_t x = 0; x < 4 && 4 * column + x < part.width_in_blocks; ++x) {
      for (size_t y = 0; y < rows; ++y) {
        const JCOEF* block = block_rows[y][4 * column + x];
        if (!is_tame(block, part.quant_table->quantval)) return false;
        tile.set_block(4 * x + y, block);
      }
    }
    const uint16_t bytes = tile.append_to(out);
    store(out.data() + sizes + column * sizeof bytes, bytes);
  }
  return true;
}

bool encode(ByteView file, Bytes& out) {
  JpegReader reader(file);
  const std::optional<Header> header = header_for(reader.info());
  if (!header) return false;
  jvirt_barray_ptr* blocks = nullptr;
  reader.run([&](j_decompress_ptr info) { blocks = jpeg_read_coefficients(info); });
  if (reader.warned() || reader.smooths()) return false;

  const size_t most_bytes =
      std::min<size_t>(2 * file.size() + 1024, std::numeric_limits<uint32_t>::max());
  out.reset(header->directory_end());
  store(out.data(), *header);
  for (int component = 0; component < header->components; ++component) {
    const jpeg_component_info& part = reader.info().comp_info[component];
    if (part.quant_table == nullptr) return false;  // no scan has this component
    Quantization steps{};
    for (size_t k = 0; k < kCoefficients; ++k) steps[k] = part.quant_table->quantval[kZigzag[k]];
    // A step of 0 would let any value pass as tame.
    if (std::ranges::find(steps, 0) != steps.end()) return false;
    store(out.data() + header->quantization_offset(component), steps);

    for (int row = 0; row < header->tiles(component).height; ++row) {
      store(out.data() + header->directory_offset(component, row),
            static_cast<uint32_t>(out.size()));
      if (!append_tile_row(reader, blocks[component], part, row, out)) return false;
      if (out.size() > most_bytes) return false;
    }
  }
  return true;
}

}  // namespace

bool encode_tiles(ByteView file, Bytes& tiles) {
  if (format_of(file) != Format::kJpeg) return false;
  try {
    return encode(file, tiles);
  } catch (const ImageError&) {
    return false;
  }
}

}  // namespace stoker

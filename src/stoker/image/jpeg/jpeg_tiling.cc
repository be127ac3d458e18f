#include "stoker/image/jpeg/jpeg_tiling.h"

namespace stoker {
namespace {

std::optional<tiles::Header> header_for(const jpeg_decompress_struct& info) {
  tiles::Header header;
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

}  // namespace

bool has_tile_sampling(const JpegReader& reader) { return header_for(reader.info()).has_value(); }

std::optional<JpegTiling> tiling_of(const JpegReader& reader) {
  const jpeg_decompress_struct& info = reader.info();
  const std::optional<tiles::Header> header = header_for(info);
  if (!header) return std::nullopt;
  JpegTiling tiling = {*header};
  for (int component = 0; component < header->components; ++component) {
    const jpeg_component_info& part = info.comp_info[component];
    // libjpeg takes a copy of the table when the component's first scan starts.
    const JQUANT_TBL* table = part.quant_table;
    if (table == nullptr && component < info.comps_in_scan &&
        info.cur_comp_info[component] == &part && part.quant_tbl_no < NUM_QUANT_TBLS) {
      table = info.quant_tbl_ptrs[part.quant_tbl_no];
    }
    if (table == nullptr) return std::nullopt;
    for (size_t k = 0; k < tiles::kCoefficients; ++k) {
      tiling.steps[component][k] = table->quantval[tiles::kZigzag[k]];
      // The bound on a block's norm would not limit its stored values.
      if (tiling.steps[component][k] == 0) return std::nullopt;
    }
  }
  return tiling;
}

}  // namespace stoker

#include "stoker/image/jpeg/jpeg_scan.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

namespace stoker {
namespace {

constexpr uint8_t kFirstRestart = 0xd0;
constexpr uint8_t kEndOfImage = 0xd9;

constexpr size_t kWindowBytes = 8192;
static_assert(kWindowBytes > 2 * mcus::kMostBytes);

struct ScanMemory {
  std::array<huffman::DcTable, NUM_HUFF_TBLS> dc;
  std::array<huffman::AcTable, NUM_HUFF_TBLS> ac;
  std::array<uint8_t, kWindowBytes + mcus::kMostBytes> window{};
};

ScanMemory& scan_memory() {
  thread_local const auto memory = std::make_unique<ScanMemory>();
  return *memory;
}

// Nothing if the file lacks that table.
std::optional<huffman::Definition> definition_of(JHUFF_TBL* const* stated, int number) {
  if (number >= NUM_HUFF_TBLS || stated[number] == nullptr) return std::nullopt;
  huffman::Definition definition;
  std::copy_n(stated[number]->bits + 1, definition.counts.size(), definition.counts.begin());
  std::copy_n(stated[number]->huffval, definition.symbols.size(), definition.symbols.begin());
  return definition;
}

template <class Table>
const Table* defined(std::array<Table, NUM_HUFF_TBLS>& tables, JHUFF_TBL* const* stated,
                     int number) {
  const std::optional<huffman::Definition> definition = definition_of(stated, number);
  if (!definition || !tables[number].define(*definition)) throw IrregularJpeg();
  return &tables[number];
}

// The place of the next 0xff, or the size.
size_t find_escape(ByteView bytes) { return std::min(as_text(bytes).find('\xff'), bytes.size()); }

}  // namespace

bool JpegScan::suits(const JpegReader& reader) {
  const jpeg_decompress_struct& info = reader.info();
  if (info.progressive_mode || info.arith_code || info.num_components > 3 ||
      info.comps_in_scan != info.num_components || info.Ss != 0 || info.Se != 63 || info.Ah != 0 ||
      info.Al != 0) {
    return false;
  }
  int blocks = 0;
  for (int i = 0; i < info.num_components; ++i) {
    const jpeg_component_info& part = info.comp_info[i];
    if (info.cur_comp_info[i] != &part || part.h_samp_factor > 2 || part.v_samp_factor > 2) {
      return false;
    }
    blocks += part.h_samp_factor * part.v_samp_factor;
  }
  return blocks <= mcus::kMostBlocks;
}

bool JpegScan::is_whole(const JpegReader& reader) {
  const jpeg_decompress_struct& info = reader.info();
  for (const jpeg_component_info& part : std::span(info.comp_info, info.num_components)) {
    const auto dc = definition_of(info.dc_huff_tbl_ptrs, part.dc_tbl_no);
    const auto ac = definition_of(info.ac_huff_tbl_ptrs, part.ac_tbl_no);
    if (!dc || !is_sound(*dc, huffman::Kind::kDc) || !ac || !is_sound(*ac, huffman::Kind::kAc)) {
      return false;
    }
  }
  for (ByteView rest = reader.after_header();; rest = rest.subspan(2)) {
    rest = rest.subspan(mcus::find_marker(rest));
    if (rest.size() < 2) return false;
    if (rest[1] / 8 != kFirstRestart / 8) return rest[1] == kEndOfImage;
  }
}

JpegScan::JpegScan(const JpegReader& reader, bool checks_all)
    : checks_all_(checks_all),
      interval_(reader.info().restart_interval == 0
                    ? std::numeric_limits<int>::max()
                    : static_cast<int>(reader.info().restart_interval)),
      interval_end_(interval_),
      rest_(reader.after_header()),
      window_(scan_memory().window.data()) {
  const jpeg_decompress_struct& info = reader.info();
  const Size pixels = reader.mcu_size();
  mcus_ = {divide_up(static_cast<int>(info.image_width), pixels.width),
           divide_up(static_cast<int>(info.image_height), pixels.height)};
  for (int i = 0; i < info.num_components; ++i) {
    const jpeg_component_info& part = info.comp_info[i];
    const mcus::Layout::Block block = {
        defined(scan_memory().dc, info.dc_huff_tbl_ptrs, part.dc_tbl_no),
        defined(scan_memory().ac, info.ac_huff_tbl_ptrs, part.ac_tbl_no), static_cast<size_t>(i)};
    for (int64_t left = reader.blocks_in_mcu(i).area(); left > 0; --left) {
      layout_.blocks[layout_.count++] = block;
    }
  }
}

void JpegScan::read(int first, int count, int16_t* blocks) {
  advance(first - next_, nullptr);
  advance(count, blocks);
}

void JpegScan::finish() {
  advance(static_cast<int>(mcus_.area()) - next_, nullptr);
  end_interval(kEndOfImage);
}

void JpegScan::advance(int count, int16_t* blocks) {
  for (const int end = next_ + count; next_ < end;) {
    if (next_ == interval_end_) {
      end_interval(kFirstRestart + (next_ / interval_ - 1) % 8);
      interval_end_ += interval_;
    }
    if (blocks == nullptr && !checks_all_ && interval_end_ <= end) {
      for (cursor_.bit = 8 * filled_; !at_marker_; cursor_.bit = 8 * filled_) fill_window();
      next_ = interval_end_;
      continue;
    }
    if (!at_marker_ && cursor_.bit / 8 + mcus::kMostBytes > filled_) fill_window();
    const size_t last_byte = at_marker_ ? filled_ : filled_ - mcus::kMostBytes;
    const int done = mcus::decode(layout_, window_, last_byte, cursor_,
                                  std::min(end, interval_end_) - next_, blocks);
    if (cursor_.is_lost || cursor_.bit > 8 * filled_) throw IrregularJpeg();
    next_ += done;
    if (blocks != nullptr) blocks += ptrdiff_t{64} * layout_.count * done;
  }
}

// In a scan, a zero follows each byte of 0xff. Anything else makes it a marker.
void JpegScan::fill_window() {
  const size_t used = cursor_.bit / 8;
  std::memmove(window_, window_ + used, filled_ - used);
  filled_ -= used;
  cursor_.bit %= 8;
  const mcus::Copied copied = mcus::unstuff(rest_, {window_ + filled_, kWindowBytes - filled_});
  rest_ = rest_.subspan(copied.read);
  filled_ += copied.written;
  while (filled_ < kWindowBytes) {
    const size_t plain = find_escape(rest_.first(std::min(rest_.size(), kWindowBytes - filled_)));
    std::memcpy(window_ + filled_, rest_.data(), plain);
    filled_ += plain;
    rest_ = rest_.subspan(plain);
    if (filled_ == kWindowBytes) return;
    if (rest_.size() < 2 || rest_[1] != 0) {
      at_marker_ = true;
      return;
    }
    window_[filled_++] = 0xff;
    rest_ = rest_.subspan(2);
  }
}

void JpegScan::end_interval(uint8_t marker) {
  if (!at_marker_) fill_window();
  if (divide_up(cursor_.bit, 8) != filled_ || rest_.size() < 2 || rest_[1] != marker) {
    throw IrregularJpeg();
  }
  rest_ = rest_.subspan(2);
  cursor_ = {};
  filled_ = 0;
  at_marker_ = false;
}

}  // namespace stoker

#include "stoker/image/jpeg/jpeg_reader.h"

#include <fmt/format.h>
#include <jerror.h>

#include <algorithm>
#include <array>

#include "stoker/image/source.h"

namespace stoker {
namespace {

// Each scan visits every block, so a small file of many could take minutes. Encoders write about
// ten.
constexpr int kMaxScans = 1000;

// Real data may end in a few zeros.
constexpr size_t kZerosKept = 8;

JpegReader& reader_of(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

// A copy that was given its size and never finished ends in zeros, which libjpeg takes for valid
// codes.
ByteView without_filler(ByteView file) {
  const size_t content = as_text(file).find_last_not_of('\0') + 1;
  return file.first(std::min(content + kZerosKept, file.size()));
}

}  // namespace

JpegReader::JpegReader(ByteView file)
    : file_(without_filler(file)), had_filler_(file_.size() < file.size()) {
  info_.err = jpeg_std_error(&errors_);
  info_.client_data = this;
  errors_.error_exit = on_error;
  errors_.emit_message = on_message;
  progress_.progress_monitor = on_progress;
  try {
    run([this](j_decompress_ptr info) {
      jpeg_create_decompress(info);
      info->progress = &progress_;
      jpeg_mem_src(info, file_.data(), file_.size());
      jpeg_read_header(info, TRUE);
      notices_missing_data_ = !jpeg_has_multiple_scans(info) && !info->arith_code;
    });
    header_bytes_ = file_.size() - info_.src->bytes_in_buffer;
    if (info_.data_precision != 8) {
      throw ImageError(
          fmt::format("is a {}-bit JPEG, which Pillow does not read either", info_.data_precision));
    }
    check_pixel_count(info_.image_width, info_.image_height);
  } catch (...) {
    jpeg_destroy_decompress(&info_);
    throw;
  }
}

JpegReader::~JpegReader() { jpeg_destroy_decompress(&info_); }

Size JpegReader::mcu_size() const {
  if (info_.num_components == 1) return {DCTSIZE, DCTSIZE};
  return {DCTSIZE * info_.max_h_samp_factor, DCTSIZE * info_.max_v_samp_factor};
}

Size JpegReader::blocks_in_mcu(int component) const {
  if (info_.num_components == 1) return {1, 1};
  return {info_.comp_info[component].h_samp_factor, info_.comp_info[component].v_samp_factor};
}

bool JpegReader::smooths() const {
  if (info_.coef_bits == nullptr) return false;
  for (int component = 0; component < info_.num_components; ++component) {
    for (int k = 0; k < 10; ++k) {
      if (info_.coef_bits[component][k] != 0) return true;
    }
  }
  return false;
}

bool JpegReader::has_end_marker() const {
  return as_text(after_header()).rfind("\xff\xd9") != std::string_view::npos;
}

void JpegReader::on_error(j_common_ptr info) {
  std::longjmp(reader_of(info).escape_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
}

void JpegReader::on_message(j_common_ptr info, int level) {
  if (level >= 0) return;  // a trace
  ++info->err->num_warnings;
  switch (info->err->msg_code) {
    case JWRN_JPEG_EOF:
      reader_of(info).ran_out_ = true;
      if (!reader_of(info).notices_missing_data_) on_error(info);
      break;
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC:
#ifdef D_ARITH_CODING_SUPPORTED
    case JWRN_ARITH_BAD_CODE:
#endif
      on_error(info);
    default:
      break;
  }
}

void JpegReader::on_progress(j_common_ptr info) {
  if (reader_of(info).info_.input_scan_number > kMaxScans) on_error(info);
}

void JpegReader::fail() {
  if (ran_out_ && had_filler_) {
    throw ImageError(
        fmt::format("is cut short: the JPEG has only zeros from byte {} on (an unfinished copy?)",
                    file_.size() - kZerosKept));
  }
  if (ran_out_) {
    throw ImageError(fmt::format(
        "is cut short: the JPEG ends after {} bytes, before its last pixel (an unfinished copy?)",
        file_.size()));
  }
  if (info_.input_scan_number > kMaxScans) {
    throw ImageError(fmt::format("is a JPEG of more than {} scans, which is the limit", kMaxScans));
  }
  if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
  std::array<char, JMSG_LENGTH_MAX> message{};
  errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
  throw ImageError(fmt::format("is a damaged or unsupported JPEG: {}", message.data()));
}

}  // namespace stoker

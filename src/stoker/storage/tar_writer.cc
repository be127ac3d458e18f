#include "stoker/storage/tar_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/storage/tar_format.h"

namespace stoker {
namespace {

constexpr size_t kRecord = 20 * kTarBlock;
constexpr size_t kWriteSize = size_t{1} << 20;

}  // namespace

TarHeader tar_header(std::string_view name, uint64_t size) {
  ensure(!name.empty() && name.size() <= kLongestTarName && size < uint64_t{1} << 33,
         "a tar member does not fit its header");
  TarHeader header = {};
  const auto put = [&header](size_t offset, std::string_view text) {
    std::ranges::copy(as_bytes(text), header.begin() + offset);
  };
  put(0, name);
  put(100, "0000644");  // mode
  put(108, "0000000");  // user
  put(116, "0000000");  // group
  put(124, fmt::format("{:011o}", size));
  put(136, "00000000000");  // time
  put(148, "        ");     // the checksum counts itself as spaces
  put(156, "0");            // a regular file
  put(257, "ustar");
  put(263, "00");  // version
  put(148, fmt::format("{:06o}{}", std::accumulate(header.begin(), header.end(), 0U), '\0'));
  return header;
}

TarWriter::TarWriter(std::unique_ptr<WritableFile> file) : file_(std::move(file)) {}

uint64_t TarWriter::add(std::string_view name, ByteView content) {
  append(tar_header(name, content.size()));
  const uint64_t offset = size_;
  append(content);
  pad_to(round_up(size_, kTarBlock));
  if (unwritten_.size() >= kWriteSize) flush();
  return offset;
}

void TarWriter::finish() {
  pad_to(round_up(size_ + 2 * kTarBlock, kRecord));
  flush();
  file_->finish();
}

void TarWriter::append(ByteView bytes) {
  unwritten_.append(bytes);
  size_ += bytes.size();
}

void TarWriter::pad_to(uint64_t size) {
  static constexpr std::array<uint8_t, kTarBlock> kZeros = {};
  while (size_ < size) append(ByteView(kZeros).first(std::min<uint64_t>(size - size_, kTarBlock)));
}

void TarWriter::flush() {
  hasher_.add(unwritten_.view());
  file_->append(unwritten_.view());
  unwritten_.reset(0);
}

}  // namespace stoker

#include "stoker/dataset/store/name_table.h"

#include <fmt/format.h>

#include <cstring>
#include <utility>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"
#include "stoker/os/pages.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr uint64_t kNamesPerStart = 8;

}  // namespace

NameTable::NameTable(std::string blob) : blob_(std::move(blob)) {
  if (!blob_.empty() && blob_.back() != '\0') throw DataError("A table of paths is cut short.");
  for (size_t start = 0; start < blob_.size(); start += std::strlen(&blob_[start]) + 1) {
    note(start);
  }
}

void NameTable::reserve(uint64_t count, uint64_t text_bytes) {
  blob_.reserve(text_bytes + count);
  prefer_huge_pages(blob_.data(), blob_.capacity());
  starts_.reserve(divide_up(count, kNamesPerStart));
}

void NameTable::add(std::string_view name) {
  if (name.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format("{} is no path: it holds a zero byte.", printable(name)));
  }
  note(blob_.size());
  blob_ += name;
  blob_ += '\0';
}

void NameTable::shrink_to_fit() {
  blob_.shrink_to_fit();
  starts_.shrink_to_fit();
}

std::string_view NameTable::operator[](uint64_t index) const {
  const char* name = &blob_[starts_[index / kNamesPerStart]];
  for (uint64_t i = 0; i < index % kNamesPerStart; ++i) name += std::strlen(name) + 1;
  return name;
}

void NameTable::note(size_t start) {
  if (size_++ % kNamesPerStart == 0) starts_.push_back(start);
}

}  // namespace stoker

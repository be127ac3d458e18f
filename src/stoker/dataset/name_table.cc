#include "stoker/dataset/name_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/base/text.h"

namespace stoker {

NameTable::NameTable(std::string blob) : blob_(std::move(blob)) {
  if (!blob_.empty() && blob_.back() != '\0') throw DataError("A table of paths is cut short.");
  ends_.reserve(static_cast<size_t>(std::ranges::count(blob_, '\0')));
  for (size_t end = blob_.find('\0'); end != std::string::npos; end = blob_.find('\0', end + 1)) {
    ends_.push_back(end);
  }
}

void NameTable::reserve(uint64_t count, uint64_t text_bytes) {
  blob_.reserve(text_bytes + count);
  ends_.reserve(count);
}

void NameTable::add(std::string_view name) {
  if (name.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format("{} is no path: it holds a zero byte.", printable(name)));
  }
  blob_ += name;
  ends_.push_back(blob_.size());
  blob_ += '\0';
}

void NameTable::shrink_to_fit() {
  blob_.shrink_to_fit();
  ends_.shrink_to_fit();
}

std::string_view NameTable::operator[](uint64_t index) const {
  const uint64_t start = index == 0 ? 0 : ends_[index - 1] + 1;
  return {blob_.data() + start, ends_[index] - start};
}

}  // namespace stoker

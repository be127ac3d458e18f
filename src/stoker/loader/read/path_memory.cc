#include "stoker/loader/read/path_memory.h"

#include <algorithm>
#include <atomic>

namespace stoker {
namespace {

constexpr uint64_t kMostPlaces = uint64_t{1} << 24;
constexpr uint64_t kBytesAPlace = 256;
constexpr int kPathLengthBits = 16;

std::atomic<uint64_t>& word_of(const SharedPages& memory, uint64_t number) {
  return reinterpret_cast<std::atomic<uint64_t>*>(memory.bytes().data())[number];
}

}  // namespace

PathMemory::PathMemory(uint64_t samples)
    : places_(std::clamp<uint64_t>(samples, 1, kMostPlaces)),
      memory_(make_shared_memory((places_ + 1) * kBytesAPlace)) {
  word_of(memory_, 0) = (places_ + 1) * sizeof(uint64_t);
}

void PathMemory::remember(uint64_t index, std::string_view paths) {
  if (paths.size() >> kPathLengthBits != 0 || recall(index) == paths) return;
  const uint64_t offset = word_of(memory_, 0).fetch_add(paths.size());
  if (offset + paths.size() > memory_.bytes().size()) return;
  std::ranges::copy(paths, memory_.bytes().data() + offset);
  word_of(memory_, 1 + index % places_) = offset << kPathLengthBits | paths.size();
}

std::string_view PathMemory::recall(uint64_t index) const {
  const uint64_t place = word_of(memory_, 1 + index % places_);
  return {reinterpret_cast<const char*>(memory_.bytes().data()) + (place >> kPathLengthBits),
          place % (uint64_t{1} << kPathLengthBits)};
}

}  // namespace stoker

#include "stoker/loader/read/read_plan.h"

#include <algorithm>
#include <utility>

namespace stoker {
namespace {

struct Located {
  uint64_t index;
  Extent extent;

  uint64_t end() const { return extent.offset + extent.size; }
  auto shard() const { return std::pair(reinterpret_cast<uintptr_t>(extent.files), extent.shard); }
};

}  // namespace

std::shared_ptr<ReadGroup> ReadPlanner::plan(const BatchRequest& request, bool joins_rows) {
  // A disk passes over such a gap sooner than it seeks.
  constexpr Limits kOfRuns = {.gap = 512 << 10, .span = kMaxFieldBytes};
  // Only a tar's headers and labels lie between. File systems split a longer request, and then
  // wait for its parts one by one.
  constexpr Limits kOfRows = {.gap = 8 << 10, .span = 1 << 20};

  auto group = std::make_shared<ReadGroup>(request.indices);
  for (const std::vector<uint64_t>& run : request.runs) join(run, kOfRuns);
  if (joins_rows) {
    std::vector<uint64_t> others = request.indices;
    std::erase_if(others, [&](uint64_t index) { return pieces_.contains(index); });
    join(others, kOfRows);
  }
  for (size_t row = 0; row < request.size() && !pieces_.empty(); ++row) {
    if (auto found = pieces_.extract(request.indices[row])) {
      group->rows[row].piece = std::move(found.mapped());
    }
  }
  return group;
}

void ReadPlanner::join(const std::vector<uint64_t>& indices, Limits limits) {
  std::vector<Located> images;
  for (const uint64_t index : indices) {
    if (const std::optional<Extent> extent = store_.extent(index)) {
      images.push_back({index, *extent});
    }
  }
  std::ranges::sort(images, {},
                    [](const Located& one) { return std::pair(one.shard(), one.extent.offset); });

  for (auto first = images.begin(); first != images.end();) {
    const uint64_t start = first->extent.offset;
    const auto parted = [&](const Located& one, const Located& next) {
      return next.shard() != one.shard() || next.extent.offset < one.end() ||
             next.extent.offset - one.end() > limits.gap || next.end() - start > limits.span;
    };
    const auto last = std::min(std::adjacent_find(first, images.end(), parted), images.end() - 1);
    if (last != first) {
      const auto run = std::make_shared<RunRead>();
      run->span = first->extent;
      run->span.size = last->end() - start;
      run->unfetched = static_cast<size_t>(last - first) + 1;
      for (auto image = first; image <= last; ++image) {
        pieces_[image->index] = {run, image->extent.offset - start, image->extent.size};
      }
    }
    first = last + 1;
  }
}

}  // namespace stoker

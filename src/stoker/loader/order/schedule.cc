#include "stoker/loader/order/schedule.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/bytes.h"
#include "stoker/base/error.h"

namespace stoker {

Schedule::Schedule(uint64_t dataset_size, const ScheduleOptions& options)
    : size_(options.weighted ? options.weighted->count() : dataset_size), options_(options) {
  if (options.batch_size < 1) {
    throw UsageError(fmt::format("batch_size must be at least 1, not {}.", options.batch_size));
  }
  const auto [rank, world_size] = shard();
  if (rank < 0 || rank >= world_size) {
    throw UsageError(fmt::format(
        "rank must be at least 0 and below world_size, but they are {} and {}.", rank, world_size));
  }
}

uint64_t Schedule::global_batch_size() const {
  return static_cast<uint64_t>(options_.batch_size) * static_cast<uint64_t>(shard().world_size);
}

EpochOrder Schedule::order(Seed seed, uint64_t epoch, uint64_t slots) const {
  return {size_, options_.shuffle, seed, epoch, options_.weighted, {options_.block_size, slots}};
}

uint64_t Schedule::batches_from(uint64_t offset) const {
  const uint64_t left = size_ - std::min(offset, size_);
  return left / global_batch_size() + (slice_of(left % global_batch_size()).rows > 0 ? 1 : 0);
}

Schedule::Slice Schedule::slice_of(uint64_t count) const {
  const auto ranks = static_cast<uint64_t>(shard().world_size);
  uint64_t rows = options_.remainder == Remainder::kTrim ? count / ranks : divide_up(count, ranks);
  if (options_.remainder == Remainder::kFill && count > 0) rows = options_.batch_size;
  const uint64_t filled = options_.pads_first ? rows * ranks : count;
  if (options_.drop_last && filled < global_batch_size()) return {0, 0};
  const uint64_t first = (options_.interleaved ? 1 : rows) * static_cast<uint64_t>(shard().rank);
  if (options_.remainder != Remainder::kUneven) return {first, rows};
  const uint64_t left = count - std::min(first, count);
  return {first, options_.interleaved ? divide_up(left, ranks) : std::min(rows, left)};
}

uint64_t Schedule::batch_end(uint64_t offset) const {
  return batches_from(offset) > 1 ? offset + global_batch_size() : size_;
}

BatchRequest Schedule::request(const EpochOrder& order, uint64_t offset) const {
  const uint64_t count = std::min(size_ - offset, global_batch_size());
  const uint64_t rows = slice_of(count).rows;
  const uint64_t first = offset + slice_of(count).first;
  const bool trims = options_.remainder == Remainder::kTrim;
  BatchRequest request{std::vector<uint64_t>(rows), std::vector<Key>(rows),
                       std::vector<uint8_t>(rows), order.batch_key_at(first),
                       trims ? rows * shard().world_size : count};
  const uint64_t stride = options_.interleaved ? shard().world_size : 1;
  for (uint64_t row = 0; row < rows; ++row) {
    const uint64_t position = first + row * stride;
    request.indices[row] = order.index_at(position);
    request.keys[row] = order.key_at(position);
    request.valid[row] = position < size_;
  }
  return request;
}

BatchRequest Schedule::request(const EpochOrder& order, uint64_t offset, uint64_t start) const {
  BatchRequest wanted = request(order, offset);
  if (order.blocks() == nullptr) return wanted;
  const uint64_t first = offset + slice_of(std::min(size_ - offset, global_batch_size())).first;
  for (uint64_t position = first; position < std::min(first + wanted.size(), size_); ++position) {
    std::vector<uint64_t> run = run_from(*order.blocks(), position, start);
    if (run.size() > 1) wanted.runs.push_back(std::move(run));
  }
  return wanted;
}

bool Schedule::takes(uint64_t position, uint64_t start) const {
  if (position < start) return false;
  const uint64_t row = (position - start) % global_batch_size();
  const Slice slice = slice_of(std::min(size_ - (position - row), global_batch_size()));
  return row >= slice.first && row < slice.first + slice.rows;
}

std::vector<uint64_t> Schedule::run_from(const BlockOrder& blocks, uint64_t position,
                                         uint64_t start) const {
  const BlockOrder::Run run = blocks.run_at(position);
  for (uint64_t earlier = position; earlier > run.first;) {
    earlier -= blocks.slots();
    if (takes(earlier, start)) return {};
  }
  std::vector<uint64_t> indices;
  for (; position < run.first + run.count * blocks.slots(); position += blocks.slots()) {
    if (takes(position, start)) indices.push_back(blocks(position));
  }
  return indices;
}

}  // namespace stoker

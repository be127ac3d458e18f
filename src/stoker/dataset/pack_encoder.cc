#include "stoker/dataset/pack_encoder.h"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/image/decode.h"
#include "stoker/image/format.h"
#include "stoker/image/tile_encoder.h"

namespace stoker {
namespace {

// Enough to keep the workers busy while a shard is flushed to the disk.
constexpr uint64_t kMaxReadyBytes = uint64_t{128} << 20;

uint64_t memory_of(const EncodedSample& sample) {
  return sizeof sample + sample.member.capacity() + sample.problem.size();
}

// The process lacks something, and the file may be fine: nobody should be told to remove it.
bool is_shortage(const IoError& error) {
  const int number = error.error_number();
  return number == EMFILE || number == ENFILE || number == ENOMEM;
}

// A worker's buffers, kept from image to image.
struct Scratch {
  Bytes original;
  Bytes tiles;
};

EncodedSample encode(const ImageStore& store, uint64_t index, bool keep_original,
                     Scratch& scratch) {
  EncodedSample sample;
  try {
    store.read(index, scratch.original);
    const ByteView original = scratch.original.view();
    store.check(index, original);
    const bool as_tiles = !keep_original && encode_tiles(original, scratch.tiles) &&
                          scratch.tiles.size() <= kMaxImageBytes;
    if (!as_tiles) check_image(original);
    const ByteView member = as_tiles ? scratch.tiles.view() : original;

    sample.member = Bytes(member);
    sample.source_size = original.size();
    sample.entry.checksum = hash64(member);
    sample.entry.size = static_cast<uint32_t>(member.size());
    if (format_of(member) == Format::kTiles) sample.entry.kind = EntryKind::kTiles;
    sample.entry.orientation = static_cast<uint8_t>(store.orientation(index, original));
  } catch (const ImageError& error) {
    sample.problem = fmt::format("{} {}.", store.name(index), error.what());
  } catch (const DataError& error) {
    sample.problem = error.what();
  } catch (const IoError& error) {
    if (is_shortage(error)) {
      throw IoError(error.error_number(), fmt::format("{} Try fewer threads.", error.what()));
    }
    sample.problem = error.what();
  }
  return sample;
}

}  // namespace

PackEncoder::PackEncoder(const ImageStore& store, bool keep_original, int threads)
    : store_(store), keep_original_(keep_original) {
  try {
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

PackEncoder::~PackEncoder() { stop(); }

std::optional<EncodedSample> PackEncoder::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!has_next_.wait_for(lock, patience,
                          [this] { return failure_ || ready_.contains(delivered_); })) {
    return std::nullopt;
  }
  if (failure_) std::rethrow_exception(failure_);
  EncodedSample sample = std::move(ready_.extract(delivered_++).mapped());
  const bool was_full = ready_bytes_ >= kMaxReadyBytes;
  ready_bytes_ -= memory_of(sample);
  if (was_full && ready_bytes_ < kMaxReadyBytes) has_room_.notify_all();
  return sample;
}

void PackEncoder::work() {
  try {
    Scratch scratch;
    while (const std::optional<uint64_t> index = claim()) {
      EncodedSample sample = encode(store_, *index, keep_original_, scratch);
      const std::lock_guard lock(mutex_);
      ready_bytes_ += memory_of(sample);
      ready_.emplace(*index, std::move(sample));
      if (*index == delivered_) has_next_.notify_one();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    has_next_.notify_one();
  }
}

// Samples are claimed in order, so the one that next() waits for is never held up by a full queue.
std::optional<uint64_t> PackEncoder::claim() {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [this] { return stopping_ || ready_bytes_ < kMaxReadyBytes; });
  if (stopping_ || claimed_ == store_.size()) return std::nullopt;
  return claimed_++;
}

void PackEncoder::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_room_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

}  // namespace stoker

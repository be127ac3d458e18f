#include "stoker/dataset/tar_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <mutex>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/base/text.h"
#include "stoker/dataset/bad_image.h"
#include "stoker/dataset/cacheable.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/open_files.h"
#include "stoker/storage/stamp.h"

namespace stoker {
namespace {

constexpr size_t kMostOpenGzipTars = 4;

class TarStore final : public ImageStore, public ShardFiles, public Cacheable {
 public:
  TarStore(std::vector<IndexedTar> tars, FileSystem& files)
      : tars_(std::move(tars)),
        files_(files),
        plain_(tars_.size(), [this](size_t number) { return open_tar(number); }) {
    for (const IndexedTar& tar : tars_)
      starts_.push_back(starts_.back() + tar.index.entries.size());
  }

  uint64_t size() const override { return starts_.back(); }

  std::string relative_path(uint64_t index) const override {
    const size_t number = tar_of(index);
    return std::string(tars_[number].index.names[index - starts_[number]]);
  }

  std::string name(uint64_t index) const override { return printable(whereabouts(index)); }

  void read(uint64_t index, Bytes& out) const override {
    const Extent place = place_of(index);
    if (place.size > kMaxImageBytes) {
      throw DataError(fmt::format("{} {}.", name(index), too_large(place.size, kMaxImageBytes)));
    }
    out.reset(place.size);
    if (read_span(place.shard, place.offset, out.span()) != place.size) throw changed(place.shard);
  }

  bool reads_are_cheap() const override { return plain_.all_fit(); }

  std::optional<Extent> extent(uint64_t index) const override {
    const Extent place = place_of(index);
    return place.size <= kMaxImageBytes ? std::optional(place) : std::nullopt;
  }

  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    if (tars_[shard].index.is_gzip) return gzip_tar(shard)->read(offset, out);
    return plain_.read(shard, offset, out);
  }

  uint64_t key(uint64_t index) const override { return hash64(as_bytes(whereabouts(index))); }

  std::optional<uint64_t> version(uint64_t index) const override {
    const size_t number = tar_of(index);
    if (!tars_[number].is_settled) return std::nullopt;
    read_span(number, 0, {});  // opening compares the stamps
    return hash_of(tars_[number].stamp);
  }

  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override {
    read(index, out);
    const IndexedTar& tar = tars_[tar_of(index)];
    return tar.is_settled ? std::optional(hash_of(tar.stamp)) : std::nullopt;
  }

  DataError explain(uint64_t index, const ImageError& error) const override {
    return bad_image(name(index), error, tars_[tar_of(index)].path);
  }

 private:
  size_t tar_of(uint64_t index) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, index) - starts_.begin()) - 1;
  }

  std::string whereabouts(uint64_t index) const {
    return fmt::format("{} in {}", relative_path(index), tars_[tar_of(index)].path);
  }

  Extent place_of(uint64_t index) const {
    const size_t number = tar_of(index);
    const TarEntry& entry = tars_[number].index.entries[index - starts_[number]];
    return {this, number, entry.offset, entry.size};
  }

  // A new owner or mode in the midst of a run does no harm.
  std::unique_ptr<ReadableFile> open_tar(size_t number) const {
    const IndexedTar& tar = tars_[number];
    std::unique_ptr<ReadableFile> file = files_.open(tar.path);
    if (file->size() != tar.stamp.size || file->stamp().modified != tar.stamp.modified) {
      throw changed(number);
    }
    return file;
  }

  std::shared_ptr<const ReadableFile> gzip_tar(size_t number) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [open_number, file] : gzip_tars_) {
      if (open_number == number) return file;
    }
    if (gzip_tars_.size() == kMostOpenGzipTars) gzip_tars_.pop_front();
    return gzip_tars_.emplace_back(number, unzipped(open_tar(number), tars_[number].path)).second;
  }

  // No DataError: the images may be fine, and none should be replaced for it.
  IoError changed(size_t number) const {
    return {EINVAL, fmt::format("{} has changed since it was opened. Open the shards anew.",
                                printable(tars_[number].path))};
  }

  const std::vector<IndexedTar> tars_;
  std::vector<uint64_t> starts_ = {0};  // of each tar's samples, and the end of the last's
  FileSystem& files_;
  const OpenFiles plain_;

  mutable std::mutex mutex_;
  // Guarded by mutex_.
  mutable std::deque<std::pair<size_t, std::shared_ptr<const ReadableFile>>> gzip_tars_;
};

}  // namespace

std::shared_ptr<const ImageStore> make_tar_store(std::vector<IndexedTar> tars, FileSystem& files) {
  return std::make_shared<const TarStore>(std::move(tars), files);
}

}  // namespace stoker

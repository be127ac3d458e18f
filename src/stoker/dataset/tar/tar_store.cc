#include "stoker/dataset/tar/tar_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/dataset/store/cacheable.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/gzip_file.h"
#include "stoker/storage/indexed_files.h"
#include "stoker/storage/stamp.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

constexpr size_t kMostOpenGzipTars = 4;

std::vector<IndexedFiles::File> files_of(const std::vector<IndexedTar>& tars) {
  std::vector<IndexedFiles::File> files;
  files.reserve(tars.size());
  for (const IndexedTar& tar : tars) files.push_back({tar.path, hash_of(tar.stamp)});
  return files;
}

// A new owner or mode changes a tar's stamp just as new content can, so only its members can tell.
bool has_same_samples(const IndexedTar& tar, const ReadableFile& file, const TarFields& fields) {
  if (tar.index.is_gzip || file.size() != tar.stamp.size) return false;
  wait_until_settled(file.stamp());
  const TarScan scan = scan_tar(file, tar.path, fields, [] {});
  return scan.problems.empty() && checksum_of(scan.index) == tar.checksum;
}

class TarStore final : public SampleStore, public ShardFiles, public Cacheable {
 public:
  TarStore(std::vector<IndexedTar> tars, const TarFields& fields, ReadOnlyFileSystem& files)
      : tars_(std::move(tars)),
        files_(files, files_of(tars_), [this, fields](size_t number, const ReadableFile& file) {
          return has_same_samples(tars_[number], file, fields);
        }) {
    for (const IndexedTar& tar : tars_)
      starts_.push_back(starts_.back() + tar.index.entries.size());
  }

  uint64_t size() const override { return starts_.back(); }

  std::string relative_path(uint64_t index) const override {
    const size_t number = tar_of(index);
    return std::string(tars_[number].index.names[index - starts_[number]]);
  }

  std::string name(uint64_t index) const override { return printable(whereabouts(index)); }

  void begin_pass() const override { files_.begin_pass(); }

  void read(uint64_t index, Field /*field*/, Bytes& out) const override {
    const Extent place = place_of(index);
    if (place.size > kMaxFieldBytes) {
      throw DataError(fmt::format("{} {}.", name(index), too_large(place.size, kMaxFieldBytes)));
    }
    out.reset(place.size);
    if (read_span(place.shard, place.offset, out.span()) != place.size) {
      throw files_.changed(place.shard);
    }
  }

  bool reads_are_cheap() const override { return files_.all_stay_open(); }

  std::optional<Extent> extent(uint64_t index, Field /*field*/) const override {
    const Extent place = place_of(index);
    return place.size <= kMaxFieldBytes ? std::optional(place) : std::nullopt;
  }

  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    if (tars_[shard].index.is_gzip) return read_gzip(shard, offset, out);
    return files_.read(shard, offset, out);
  }

  uint64_t key(uint64_t index) const override { return hash64(as_bytes(whereabouts(index))); }

  // A tar that has changed has none, since bytes that were read earlier may be of either form.
  std::optional<uint64_t> version(uint64_t index) const override {
    const size_t number = tar_of(index);
    const uint64_t indexed = hash_of(tars_[number].stamp);
    return files_.version(number) == indexed ? std::optional(indexed) : std::nullopt;
  }

  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override {
    read(index, kMainField, out);
    return version(index);
  }

  std::string repair_hint(uint64_t index) const override {
    return hint_to_verify(tars_[tar_of(index)].path);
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

  size_t read_gzip(size_t number, uint64_t offset, std::span<uint8_t> out) const {
    const std::shared_ptr<const ReadableFile> file = gzip_tar(number);
    const auto check = [&] {
      if (file->stamp_now() != tars_[number].stamp) throw files_.changed(number);
    };
    try {
      const size_t count = file->read(offset, out);
      check();
      return count;
    } catch (const DataError&) {
      check();
      throw;
    }
  }

  std::shared_ptr<const ReadableFile> gzip_tar(size_t number) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [open_number, file] : gzip_tars_) {
      if (open_number == number) return file;
    }
    if (gzip_tars_.size() == kMostOpenGzipTars) gzip_tars_.pop_front();
    return gzip_tars_.emplace_back(number, unzipped(files_.open(number), tars_[number].path))
        .second;
  }

  const std::vector<IndexedTar> tars_;
  std::vector<uint64_t> starts_ = {0};  // of each tar's samples, and the end of the last's
  const IndexedFiles files_;

  mutable std::mutex mutex_;
  // Guarded by mutex_.
  mutable std::deque<std::pair<size_t, std::shared_ptr<const ReadableFile>>> gzip_tars_;
};

}  // namespace

std::shared_ptr<const SampleStore> make_tar_store(std::vector<IndexedTar> tars,
                                                  const TarFields& fields,
                                                  ReadOnlyFileSystem& files) {
  return std::make_shared<const TarStore>(std::move(tars), fields, files);
}

}  // namespace stoker

// Keeps a store's images on a local disk, as tiles, while they are used (docs/reference/cache.md).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "stoker/dataset/store/cacheable.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/os/shared_pages.h"
#include "stoker/storage/sample_cache.h"

namespace stoker {

struct CacheCounts {
  // Of one store and its copies in forked children.
  uint64_t hits = 0;
  uint64_t misses = 0;  // read from the source
  bool full = false;    // the latest miss found no room, or could not be written
  // Of the whole cache, in bytes.
  uint64_t bytes = 0;
  uint64_t budget = 0;
};

// Gives the same pixels as its source. read() serves an image from the cache, after comparing the
// source's version; open() encodes and keeps one that was missing, and decodes it from those tiles.
// What read() gives is no image file: it is only for this store's own methods.
//
// Where a comparison takes a request to a server, read() makes it at an image's first use and for
// the first images of each pass. Once any of them has changed, it makes it for every read.
class CachedStore final : public SampleStore, public Cacheable {
 public:
  // As SampleCache's. Throws UsageError unless `source` is Cacheable, and IoError.
  CachedStore(std::shared_ptr<const SampleStore> source, const std::string& cache,
              std::optional<uint64_t> budget, FileSystem& files = system_files());

  CacheCounts counts() const;
  const SampleStore& source() const { return *source_; }

  uint64_t size() const override { return source_->size(); }
  std::string relative_path(uint64_t index) const override { return source_->relative_path(index); }
  std::string name(uint64_t index) const override { return source_->name(index); }
  void begin_pass() const override;
  void read(uint64_t index, Bytes& out) const override;
  bool reads_are_cheap() const override { return true; }
  std::optional<Extent> extent(uint64_t index) const override;
  void finish_read(uint64_t index, Bytes& bytes) const override;
  void check(uint64_t index, ByteView bytes) const override;
  int orientation(uint64_t index, ByteView bytes) const override;
  std::unique_ptr<Source> open(uint64_t index, ByteView bytes) const override;
  DataError explain(uint64_t index, const ImageError& error) const override {
    return source_->explain(index, error);
  }

  uint64_t key(uint64_t index) const override { return versions_.key(index); }
  std::optional<uint64_t> version(uint64_t index) const override;
  std::optional<uint64_t> read_version(uint64_t index, Bytes& out) const override;

 private:
  using Place = SampleCache::Place;
  struct Counters;
  struct Checked;

  Counters& counters() const;
  Checked& checked(uint64_t index) const;
  bool trusts_earlier_checks() const;
  bool read_kept(Place place, uint64_t tag, Bytes& out) const;
  void note_miss(uint64_t key, std::optional<uint64_t> version, Bytes& bytes) const;
  std::unique_ptr<Source> open_and_keep(uint64_t index, uint64_t tag, ByteView image) const;

  const std::shared_ptr<const SampleStore> source_;
  const Cacheable& versions_;
  const bool versions_are_remote_;
  const std::unique_ptr<SampleCache> cache_;
  // A Counters, then a Checked for each image. Shared, so that forked workers need not check anew
  // in each epoch.
  const SharedPages memory_;
};

}  // namespace stoker

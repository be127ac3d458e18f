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
  // Counts of one store, together with its copies in forked children.
  uint64_t hits = 0;
  uint64_t misses = 0;  // read from the source
  bool full = false;    // the latest miss found no room, or could not be written
  // The size and the budget of the whole cache, in bytes.
  uint64_t bytes = 0;
  uint64_t budget = 0;
};

// Serves the main field of another store from a cache, and leaves other fields to that store. The
// images decode to the same pixels. read() takes an image from the cache after comparing the
// source's version. The content() of an image that was missing has a slot for the decoder to fill.
//
// If comparing a version takes a request to a server, read() compares only at an image's first use
// and for the first images of each pass. Once it has seen a change, it compares at every read.
class CachedStore final : public SampleStore, public Cacheable, public SlotCache {
 public:
  // `cache` and `budget` are as SampleCache takes them. Throws UsageError unless `source` is
  // Cacheable, and IoError.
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
  Content content(uint64_t index, ByteView stored) const override;
  std::string repair_hint(uint64_t index) const override { return source_->repair_hint(index); }

  bool read_slot(uint64_t index, uint64_t tag, Bytes& out) const override;
  bool has_room(uint64_t index, uint64_t size) const override;
  void fill_slot(uint64_t index, uint64_t tag, ByteView bytes, int orientation) const override;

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

  const std::shared_ptr<const SampleStore> source_;
  const Cacheable& versions_;
  const bool versions_are_remote_;
  const std::unique_ptr<SampleCache> cache_;
  // A Counters, then a Checked for each image. Shared, so that forked workers need not check anew
  // in each epoch.
  const SharedPages memory_;
};

}  // namespace stoker

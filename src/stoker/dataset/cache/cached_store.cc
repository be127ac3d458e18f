#include "stoker/dataset/cache/cached_store.h"

#include <array>
#include <atomic>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/image/format.h"

namespace stoker {
namespace {

// A pass asks the server about this many files again. One request for each file would make an epoch
// from the cache several times slower.
constexpr uint64_t kRemoteChecksInPass = 8;

// Follows the image in what read() gives.
struct CacheNote {
  enum class Origin : uint32_t { kCache, kSource, kUnsettledSource };

  uint64_t tag = 0;
  Origin origin = Origin::kCache;
  int32_t orientation = 1;  // only from the cache
};

std::pair<ByteView, CacheNote> split_note(ByteView bytes) {
  ensure(bytes.size() >= sizeof(CacheNote), "bytes that no cached store has read");
  const ByteView image = bytes.first(bytes.size() - sizeof(CacheNote));
  return {image, load<CacheNote>(image.data() + image.size())};
}

uint64_t cache_tag(uint64_t key, uint64_t version) {
  return hash64(raw_bytes(std::array{key, version}));
}

const Cacheable& as_cacheable(const SampleStore& store) {
  const auto* cacheable = dynamic_cast<const Cacheable*>(&store);
  if (cacheable == nullptr) throw UsageError("Only files, packs and tars can be cached.");
  return *cacheable;
}

}  // namespace

// Counters and Checked lie in shared memory, which starts as zeros.
struct alignas(64) CachedStore::Counters {
  std::atomic<uint64_t> hits;
  std::atomic<uint64_t> misses;
  std::atomic<uint64_t> unchanged_in_pass;  // entries that this pass has compared again
  std::atomic<bool> source_has_changed;
  std::atomic<bool> full;
};

// An entry that has been compared with the source. A torn pair is only a miss.
struct CachedStore::Checked {
  void set(Place where, uint64_t what) {
    tag.store(what, std::memory_order_relaxed);
    place.store(where, std::memory_order_relaxed);
  }

  std::atomic<Place> place;
  std::atomic<uint64_t> tag;
};

CachedStore::CachedStore(std::shared_ptr<const SampleStore> source, const std::string& cache,
                         std::optional<uint64_t> budget, FileSystem& files)
    : source_(std::move(source)),
      versions_(as_cacheable(*source_)),
      versions_are_remote_(versions_.versions_are_remote()),
      cache_(std::make_unique<SampleCache>(files, cache, budget)),
      memory_(make_shared_memory(sizeof(Counters) + source_->size() * sizeof(Checked))) {}

CacheCounts CachedStore::counts() const {
  return {counters().hits, counters().misses, counters().full, cache_->used(), cache_->budget()};
}

void CachedStore::begin_pass() const {
  counters().unchanged_in_pass = 0;
  source_->begin_pass();
}

void CachedStore::read(uint64_t index, Bytes& out) const {
  Checked& known = checked(index);
  const Place known_place = known.place;
  const uint64_t known_tag = known.tag;
  if (trusts_earlier_checks() && read_kept(known_place, known_tag, out)) return;

  const bool is_known = known_place != Place::kNowhere;
  const uint64_t key = versions_.key(index);
  if (is_known || cache_->find(key) != Place::kNowhere) {
    const std::optional<uint64_t> tag = version(index);
    if (is_known && tag != known_tag) counters().source_has_changed = true;
    if (is_known && tag == known_tag) {
      if (versions_are_remote_) ++counters().unchanged_in_pass;
      if (read_kept(known_place, known_tag, out)) return;
    }
    if (const Place place = cache_->find(key); tag && read_kept(place, *tag, out)) {
      known.set(place, *tag);
      return;
    }
  }
  note_miss(key, versions_.read_version(index, out), out);
}

// An image's version is its entry's tag.
std::optional<uint64_t> CachedStore::version(uint64_t index) const {
  const std::optional<uint64_t> of_source = versions_.version(index);
  return of_source ? std::optional(cache_tag(key(index), *of_source)) : std::nullopt;
}

std::optional<uint64_t> CachedStore::read_version(uint64_t index, Bytes& out) const {
  read(index, out);
  const CacheNote note = split_note(out.view()).second;
  if (note.origin == CacheNote::Origin::kUnsettledSource) return std::nullopt;
  return note.tag;
}

std::optional<Extent> CachedStore::extent(uint64_t index) const {
  if (checked(index).place != Place::kNowhere) return std::nullopt;
  const std::optional<Extent> extent = source_->extent(index);
  return extent && cache_->find(versions_.key(index)) == Place::kNowhere ? extent : std::nullopt;
}

void CachedStore::finish_read(uint64_t index, Bytes& bytes) const {
  source_->finish_read(index, bytes);
  note_miss(versions_.key(index), versions_.version(index), bytes);
}

Content CachedStore::content(uint64_t index, ByteView stored) const {
  const auto [image, note] = split_note(stored);
  const bool is_hit = note.origin == CacheNote::Origin::kCache;
  // Tiles are the cache's own bytes, which the source's checksum would not fit.
  const bool is_own = is_hit && format_of(image) == Format::kTiles;
  Content found = is_own ? Content{image} : source_->content(index, image);
  if (is_hit) found.orientation = note.orientation;
  if (note.origin == CacheNote::Origin::kSource) found.cache_slot = {this, index, note.tag};
  return found;
}

bool CachedStore::read_slot(uint64_t index, uint64_t tag, Bytes& out) const {
  const Checked& known = checked(index);
  return known.tag == tag && cache_->read(known.place, tag, out);
}

bool CachedStore::has_room(uint64_t index, uint64_t size) const {
  if (cache_->has_room(key(index), size)) return true;
  counters().full = true;
  return false;
}

void CachedStore::fill_slot(uint64_t index, uint64_t tag, ByteView bytes, int orientation) const {
  const Place place = cache_->put(key(index), tag, bytes, static_cast<uint8_t>(orientation));
  checked(index).set(place, tag);
  counters().full = place == Place::kNowhere;
}

CachedStore::Counters& CachedStore::counters() const {
  return *reinterpret_cast<Counters*>(memory_.bytes().data());
}

CachedStore::Checked& CachedStore::checked(uint64_t index) const {
  return reinterpret_cast<Checked*>(memory_.bytes().data() + sizeof(Counters))[index];
}

bool CachedStore::trusts_earlier_checks() const {
  return versions_are_remote_ && !counters().source_has_changed &&
         counters().unchanged_in_pass >= kRemoteChecksInPass;
}

bool CachedStore::read_kept(Place place, uint64_t tag, Bytes& out) const {
  const std::optional<uint8_t> orientation = cache_->read(place, tag, out);
  if (!orientation) return false;
  out.append(raw_bytes(CacheNote{tag, CacheNote::Origin::kCache, *orientation}));
  counters().hits.fetch_add(1, std::memory_order_relaxed);
  return true;
}

void CachedStore::note_miss(uint64_t key, std::optional<uint64_t> version, Bytes& bytes) const {
  const CacheNote note = version ? CacheNote{cache_tag(key, *version), CacheNote::Origin::kSource}
                                 : CacheNote{0, CacheNote::Origin::kUnsettledSource};
  bytes.append(raw_bytes(note));
  counters().misses.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace stoker

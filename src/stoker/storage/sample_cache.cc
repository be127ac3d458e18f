#include "stoker/storage/sample_cache.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <thread>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/path.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;
using Place = SampleCache::Place;

constexpr std::array<char, 8> kCacheMagic = {'\x89', 'S', 'T', 'K', 'C', 'C', 'H', '\n'};
// The lock is held for microseconds, unless its holder has been stopped.
constexpr auto kLockPatience = 2s;
constexpr auto kRestAfterFailure = 10s;
// Checkpoints and logs need the disk more: the cache leaves this much, or a twentieth of it.
constexpr uint64_t kSpareDisk = uint64_t{1} << 30;

template <class T>
std::span<uint8_t> raw_span(T& value) {
  return {reinterpret_cast<uint8_t*>(&value), sizeof value};
}

// A place is an offset and a size in the data file, both in units.
constexpr uint64_t kPlaceUnit = 64;
constexpr int kSizeBits = 23;
constexpr uint64_t kMaxEntryBytes = ((uint64_t{1} << kSizeBits) - 1) * kPlaceUnit;
constexpr uint64_t kMaxDataBytes = (uint64_t{1} << (64 - kSizeBits)) * kPlaceUnit;
// A slot's check is short, so a longer entry gets no memory until its trailer agrees.
constexpr uint64_t kLongestTrustedEntry = uint64_t{8} << 20;

Place place_at(uint64_t offset, uint64_t size) {
  return static_cast<Place>(offset / kPlaceUnit << kSizeBits | size / kPlaceUnit);
}
uint64_t offset_of(Place place) { return (static_cast<uint64_t>(place) >> kSizeBits) * kPlaceUnit; }
uint64_t length_of(Place place) {
  return static_cast<uint64_t>(place) % (uint64_t{1} << kSizeBits) * kPlaceUnit;
}

// The last bytes of an entry, so that the content is as aligned as the buffer it is read into.
struct EntryTrailer {
  uint64_t checksum_with(ByteView content) const {
    return hash64(content) ^ hash64(raw_bytes(*this).first(offsetof(EntryTrailer, checksum)));
  }

  uint64_t tag = 0;
  uint32_t size = 0;
  uint32_t extra = 0;
  uint64_t checksum = 0;
};
static_assert(sizeof(EntryTrailer) == 24);

uint64_t entry_size(uint64_t content_size) {
  return round_up(content_size + sizeof(EntryTrailer), kPlaceUnit);
}

struct TableSlot {
  static constexpr uint64_t kCheckMask = 0xffff;

  static TableSlot of(uint64_t key, Place place) {
    const TableSlot bare = {key & ~kCheckMask, place};
    return {bare.key | (hash64(raw_bytes(bare)) & kCheckMask), place};
  }

  bool is_empty() const { return key == 0 && place == Place::kNowhere; }
  bool is_sound() const { return key == of(key, place).key; }
  bool holds(uint64_t other) const { return (key ^ other) <= kCheckMask; }

  uint64_t key = 0;  // the low bits check the slot
  Place place = Place::kNowhere;
};

// The table is a row of levels, each four times the one before, so it grows without moving a slot.
// A key has one bucket in each.
using Bucket = std::array<TableSlot, 16>;
constexpr int kLevels = 13;

constexpr uint64_t buckets_in(int level) { return uint64_t{16} << (2 * level); }
// The header takes the room of one bucket.
constexpr uint64_t level_start(int level) {
  return sizeof(Bucket) * (1 + (buckets_in(level) - buckets_in(0)) / 3);
}

}  // namespace

struct SampleCache::Header {
  uint64_t own_checksum() const {
    return hash64(raw_bytes(*this).first(offsetof(Header, checksum)));
  }

  std::array<char, 8> magic = kCacheMagic;
  uint64_t table_size = level_start(0);
  uint64_t data_end = kPlaceUnit;   // only grows, so no two slots ever share a place
  uint64_t data_used = kPlaceUnit;  // that, less what the disk has got back
  uint64_t has_orphans = 0;         // 1 once a damaged slot has left its entry beyond reach
  uint64_t checksum = 0;
};

struct SampleCache::Probe {
  Place place = Place::kNowhere;  // the key's, if it has one
  uint64_t slot = 0;              // the offset of its slot, else of a free one, else 0
  uint64_t table_size = 0;        // that this slot needs
  bool saw_damage = false;
};

SampleCache::SampleCache(FileSystem& files, const std::string& cache,
                         std::optional<uint64_t> budget)
    : files_(files),
      folder_(own_cache_folder(files, cache)),
      table_(files.open_shared(join_path(folder_, "samples-1.table"))),
      data_(files.open_shared(join_path(folder_, "samples-1.data"))),
      budget_(budget ? *budget : (files.space(folder_).available + used()) / 5 * 4) {}

Place SampleCache::find(uint64_t key) const {
  try {
    return probe(key).place;
  } catch (const IoError&) {
    return Place::kNowhere;
  }
}

std::optional<uint8_t> SampleCache::read(Place place, uint64_t tag, Bytes& out) const {
  const uint64_t length = length_of(place);
  if (length == 0) return std::nullopt;
  EntryTrailer trailer;
  const auto is_wanted = [&] { return trailer.tag == tag && entry_size(trailer.size) == length; };
  try {
    if (length > kLongestTrustedEntry) {
      data_->read(offset_of(place) + length - sizeof trailer, raw_span(trailer));
      if (!is_wanted()) return std::nullopt;
    }
    out.reset(length);
    if (data_->read(offset_of(place), out.span()) != out.size()) return std::nullopt;
  } catch (const IoError&) {
    return std::nullopt;
  }
  trailer = load<EntryTrailer>(out.data() + length - sizeof trailer);
  if (!is_wanted()) return std::nullopt;
  out.resize(trailer.size);
  if (trailer.checksum != trailer.checksum_with(out.view())) return std::nullopt;
  return static_cast<uint8_t>(trailer.extra);
}

bool SampleCache::has_room(uint64_t key, uint64_t size) const {
  if (Clock::now() < rests_until_.load()) return false;
  try {
    const Header header = read_header().value_or(Header());
    const Probe found = probe(key);
    return found.place != Place::kNowhere || found.saw_damage || header.has_orphans != 0 ||
           fits(header, found, entry_size(size));
  } catch (const IoError&) {
    return false;
  }
}

Place SampleCache::put(uint64_t key, uint64_t tag, ByteView content, uint8_t extra) {
  const uint64_t size = entry_size(content.size());
  if (size > kMaxEntryBytes) return Place::kNowhere;
  try {
    Place place = Place::kNowhere;
    if (const auto held = lock()) place = reserve(key, size);
    if (place == Place::kNowhere) return place;

    // The slot comes first, so an entry that is never finished is a damaged one, and is mended.
    EntryTrailer trailer = {tag, static_cast<uint32_t>(content.size()), extra};
    trailer.checksum = trailer.checksum_with(content);
    std::array<uint8_t, kPlaceUnit + sizeof trailer> end{};
    store(end.data() + kPlaceUnit, trailer);
    data_->write(offset_of(place), content);
    data_->write(offset_of(place) + content.size(), ByteView(end).last(size - content.size()));
    return place;
  } catch (const IoError&) {
    rests_until_ = Clock::now() + kRestAfterFailure;
    return Place::kNowhere;
  }
}

uint64_t SampleCache::used() const {
  try {
    const std::optional<Header> header = read_header();
    return header ? header->table_size + header->data_used : 0;
  } catch (const IoError&) {
    return 0;
  }
}

std::optional<SampleCache::Header> SampleCache::read_header() const {
  Header header;
  if (table_->read(0, raw_span(header)) != sizeof header || header.magic != kCacheMagic ||
      header.checksum != header.own_checksum() || header.data_end > kMaxDataBytes ||
      header.data_used > header.data_end || table_->size() < header.table_size ||
      data_->size() == 0) {
    return std::nullopt;
  }
  return header;
}

SampleCache::Probe SampleCache::probe(uint64_t key) const {
  Probe result;
  for (int level = 0; level < kLevels; ++level) {
    const uint64_t start = level_start(level) + key % buckets_in(level) * sizeof(Bucket);
    Bucket bucket;
    const bool is_last = table_->read(start, raw_span(bucket)) != sizeof bucket;
    for (size_t i = 0; i < bucket.size(); ++i) {
      const TableSlot& slot = bucket[i];
      const bool is_sound = !slot.is_empty() && slot.is_sound();
      result.saw_damage |= !slot.is_empty() && !is_sound;
      if (is_sound ? !slot.holds(key) : result.slot != 0) continue;
      result.slot = start + i * sizeof slot;
      result.table_size = level_start(level + 1);
      if (!is_sound) continue;
      result.place = slot.place;
      return result;
    }
    if (is_last) break;
  }
  return result;
}

bool SampleCache::fits(const Header& header, const Probe& probe, uint64_t size) const {
  const uint64_t table_size = std::max(header.table_size, probe.table_size);
  if (probe.slot == 0 || table_size + header.data_used + size > budget_ ||
      header.data_end + size > kMaxDataBytes) {
    return false;
  }
  const DiskSpace disk = files_.space(folder_);
  return disk.available >= size + std::min(kSpareDisk, disk.total / 20);
}

std::unique_ptr<FileLock> SampleCache::lock() {
  const std::string path = join_path(folder_, "samples-1.lock");
  const Clock::time_point deadline = Clock::now() + (lock_is_stuck_ ? 0s : kLockPatience);
  for (auto pause = 20us;; pause = std::min(2 * pause, 2000us)) {
    std::unique_ptr<FileLock> held = files_.try_lock(path);
    if (held || Clock::now() >= deadline) {
      lock_is_stuck_ = !held;
      return held;
    }
    std::this_thread::sleep_for(pause);
  }
}

Place SampleCache::reserve(uint64_t key, uint64_t size) {
  const std::optional<Header> stored = read_header();
  Header header = stored ? *stored : start_afresh();
  Probe found = probe(key);
  const Place old = found.place;
  if (length_of(old) == size) return old;
  if (found.saw_damage) header.has_orphans = 1;

  // A smaller entry stays in the old one's place. The disk gets back what is not used again.
  const uint64_t reused = size < length_of(old) ? size : 0;
  if (old != Place::kNowhere) {
    table_->write(found.slot, raw_bytes(TableSlot()));
    const uint64_t freed = data_->discard(offset_of(old) + reused, length_of(old) - reused);
    header.data_used -= std::min(freed, header.data_used);
  }
  Place place = place_at(offset_of(old), reused);
  if (reused == 0) {
    if (header.has_orphans != 0 && !fits(header, found, size)) {
      header = start_afresh();
      found = probe(key);
    }
    if (!fits(header, found, size)) {
      write_header(header);
      return Place::kNowhere;
    }
    place = place_at(header.data_end, size);
    header.data_end += size;
    header.data_used += size;
    if (found.table_size > header.table_size) {
      header.table_size = found.table_size;
      table_->truncate(header.table_size);
    }
  }
  write_header(header);
  table_->write(found.slot, raw_bytes(TableSlot::of(key, place)));
  return place;
}

SampleCache::Header SampleCache::start_afresh() {
  const Header header;
  table_->truncate(0);
  table_->truncate(header.table_size);
  data_->truncate(0);
  data_->write(0, raw_bytes(kCacheMagic));
  write_header(header);
  return header;
}

void SampleCache::write_header(Header header) {
  header.checksum = header.own_checksum();
  table_->write(0, raw_bytes(header));
}

}  // namespace stoker

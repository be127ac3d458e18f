// The sample cache, whose files are damaged and forged while it is in use.
#include <map>

#include "memory_files.h"
#include "promises.h"
#include "stoker/base/hash.h"
#include "stoker/math/random.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/sample_cache.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

// docs/formats/cache.md has the offsets and the checks.
class CacheTrial {
 public:
  explicit CacheTrial(Input& in) : in_(in) { reopen(); }

  void step() {
    const int action = in_.below(16);
    if (action < 8) return put();
    if (action < 13) return get(chosen_key());
    if (action == 13) return reopen();
    is_damaged_ = true;
    if (action == 14) return damage(in_.flag() ? table_ : data_);
    if (table_.size() < kFirstSlot + 2 * kSlotSize) return;
    in_.flag() ? forge_header() : forge_slot();
  }

  void check_all() {
    for (const auto& [key, tag] : latest_) get(key);
  }

 private:
  static constexpr size_t kFirstSlot = 256;
  static constexpr size_t kSlotSize = 16;

  // Most fall into one bucket, so that the table grows.
  uint64_t chosen_key() {
    const uint64_t number = in_.below(64);
    return (number + 1) << 16 | (number < 56 ? 0 : number);
  }

  void reopen() {
    cache_.emplace(files_, "/cache",
                   in_.pick<std::optional<uint64_t>>({{}, 1 << 20, 30'000, 6000, 0}));
  }

  void put() {
    const uint64_t key = chosen_key();
    const uint64_t tag = mix64(contents_.size() + 1);
    const std::string& content = contents_[tag] =
        std::string(in_.byte(), static_cast<char>(tag | 1));
    const bool had_room = cache_->has_room(key, content.size());
    latest_.erase(key);
    const auto place = cache_->put(key, tag, as_bytes(content), static_cast<uint8_t>(tag));
    if (place == SampleCache::Place::kNowhere) return;
    expect(had_room || is_damaged_, "has_room() knows of the room that put() finds");
    latest_[key] = tag;
    Bytes found;
    expect(cache_->find(key) == place && cache_->read(place, tag, found),
           "an entry is there once it is put");
  }

  void get(uint64_t key) {
    const auto latest = latest_.find(key);
    const uint64_t tag = latest == latest_.end() ? mix64(1) : latest->second;
    Bytes found;
    if (const std::optional<uint8_t> extra = cache_->read(cache_->find(key), tag, found)) {
      expect(as_text(found.view()) == contents_.at(tag) && *extra == static_cast<uint8_t>(tag),
             "a hit gives what was put");
    } else {
      expect(is_damaged_ || latest == latest_.end(), "a sound cache loses nothing");
    }
  }

  void damage(std::string& file) {
    const size_t high = in_.byte();
    const size_t offset = (high << 8 | in_.byte()) % (file.size() + 1);
    if (in_.rarely()) return file.resize(offset);
    const std::string_view bytes = in_.take(1 + in_.below(8));
    file.replace(offset, bytes.size(), bytes);
  }

  void forge_header() {
    const size_t field = 1 + in_.below(4);
    store(address_in(table_, 8 * field), in_.number() << in_.pick({0, 6}));
    store(address_in(table_, 40), hash64(as_bytes(table_).first(40)));
  }

  void forge_slot() {
    const size_t offset = kFirstSlot + kSlotSize * in_.below(2);
    const uint64_t key = chosen_key() & ~uint64_t{0xffff};
    const uint64_t start = in_.number();
    store(address_in(table_, offset), key);
    store(address_in(table_, offset + 8), start << 23 ^ in_.number());
    const uint64_t check = hash64(as_bytes(table_).subspan(offset, kSlotSize)) & 0xffff;
    store(address_in(table_, offset), key | check);
  }

  Input& in_;
  MemoryFiles& files_ = MemoryFiles::fresh();
  std::string& table_ = files_.content(own_cache_folder(files_, "/cache") + "/samples-1.table");
  std::string& data_ = files_.content(own_cache_folder(files_, "/cache") + "/samples-1.data");
  std::optional<SampleCache> cache_;
  std::map<uint64_t, std::string> contents_;  // by tag
  std::map<uint64_t, uint64_t> latest_;       // the tag of each key's entry
  bool is_damaged_ = false;
};

void cache_in_use(Input& in) {
  CacheTrial trial(in);
  for (int steps = 0; steps < 200 && !in.empty(); ++steps) trial.step();
  trial.check_all();
}

void cache_size(Input& in) {
  if (in.empty()) return;
  std::optional<uint64_t> size;
  if (!accepts<UsageError>([&] { size = chosen_cache_size(as_text(exact(in.rest()))); })) return;
  expect(size.value() <= uint64_t{1} << 63, "a size leaves room for sums");
}

Seeds size_seeds() { return {"500GB", "1.5 TiB", "200g", "1000"}; }

}  // namespace

Target cache_target() {
  return {"cache", {{"in_use", cache_in_use, noise}, {"size", cache_size, size_seeds}}};
}

}  // namespace stoker::fuzz

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "dataset/sample_folder.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/cache/cached_store.h"
#include "stoker/dataset/dataset.h"
#include "stoker/image/format.h"
#include "stoker/os/parallel.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/storage/stamp.h"
#include "storage/watched_files.h"

namespace stoker::test {
namespace {

namespace fs = std::filesystem;
using Place = SampleCache::Place;
using Strings = std::vector<std::string>;

constexpr uint64_t kAmple = 1 << 30;

std::string in_cache(const std::string& name) {
  return "cache/user-" + std::to_string(::geteuid()) + "/samples-1." + name;
}

uint64_t key_number(uint64_t number) { return hash64(as_bytes(std::to_string(number))); }

class CacheEntries : public ::testing::Test {
 protected:
  SampleCache open(uint64_t budget = kAmple, FileSystem& files = system_files()) const {
    return {files, dir.path("cache"), budget};
  }
  static std::string content(uint64_t number, size_t size) {
    std::string text = std::to_string(key_number(number));
    text.resize(size, static_cast<char>('a' + number % 26));
    return text;
  }
  static bool put(SampleCache& cache, uint64_t number, size_t size) {
    return cache.put(key_number(number), number + size, as_bytes(content(number, size)), 6) !=
           Place::kNowhere;
  }
  // Whatever it finds must be right.
  static bool has(const SampleCache& cache, uint64_t number, size_t size) {
    Bytes bytes;
    const auto extra = cache.read(cache.find(key_number(number)), number + size, bytes);
    if (!extra) return false;
    EXPECT_EQ(*extra, 6);
    EXPECT_EQ(as_text(bytes.view()), content(number, size));
    return true;
  }
  uint64_t size_of_files() const {
    return fs::file_size(dir.path(in_cache("table"))) + fs::file_size(dir.path(in_cache("data")));
  }

  TempDir dir;
};

TEST_F(CacheEntries, ThatManyWritersPutAreAllKeptOnce) {
  constexpr uint64_t kCount = 1500;  // needs three levels
  SampleCache caches[] = {open(), open()};
  for_each_in_parallel(2 * kCount, 4, [&](size_t i) { put(caches[i % 2], i / 2, 100); });
  const SampleCache later = open();
  for (uint64_t i = 0; i < kCount; ++i) ASSERT_TRUE(has(later, i, 100)) << i;
  EXPECT_FALSE(has(later, kCount, 100));
  EXPECT_EQ(fs::file_size(dir.path(in_cache("data"))), 64 + kCount * 128);
  EXPECT_EQ(later.used(), size_of_files());
}

TEST_F(CacheEntries, OverTheLimitAreLeftOutUnread) {
  SampleCache cache = open(8 * kAmple);
  const Bytes huge(size_t{512} << 20);
  EXPECT_EQ(cache.put(key_number(0), 0, huge.view(), 6), Place::kNowhere);
  EXPECT_TRUE(put(cache, 1, 100));
  EXPECT_LT(size_of_files(), 1U << 20);
}

TEST_F(CacheEntries, StayWithinTheBudgetAndAreNeverEvicted) {
  SampleCache cache = open(50'000);
  uint64_t count = 0;
  while (put(cache, count, 1000)) ++count;
  EXPECT_FALSE(cache.has_room(key_number(count), 1000));
  for (uint64_t i = count; i < 2 * count; ++i) EXPECT_FALSE(put(cache, i, 1000));
  for (uint64_t i = 0; i < count; ++i) EXPECT_TRUE(has(cache, i, 1000));
  EXPECT_LE(size_of_files(), 50'000U);
  EXPECT_GT(size_of_files(), 48'000U);
}

TEST_F(CacheEntries, ThatAreSupersededGiveTheirSpaceBack) {
  SampleCache cache = open(1 << 20);
  const auto probe = system_files().open_shared(dir.path("probe"));
  probe->write(0, as_bytes(content(0, 8192)));
  if (probe->discard(0, 8192) == 0) GTEST_SKIP() << "this file system cannot free a range";

  ASSERT_TRUE(put(cache, 1, 500));
  for (size_t round = 0; round < 20; ++round) {
    const size_t size = round % 2 == 0 ? 400'000 + 1000 * round : 150'000;
    ASSERT_TRUE(put(cache, 0, size)) << round;
    ASSERT_TRUE(has(cache, 0, size));
  }
  EXPECT_FALSE(has(cache, 0, 400'000));
  EXPECT_TRUE(has(cache, 1, 500));
  struct stat facts = {};
  ASSERT_EQ(::stat(dir.path(in_cache("data")).c_str(), &facts), 0);
  EXPECT_LT(cache.used(), 300'000U);
  EXPECT_LT(facts.st_blocks * 512, 400'000);
}

TEST_F(CacheEntries, OfAFullCacheAreMendedAfterAnyDamage) {
  const auto fill = [&] {
    SampleCache cache = open(20'000);
    uint64_t found = 0;
    for (uint64_t i = 0; i < 40; ++i) {
      if (has(cache, i, 500)) {
        ++found;
      } else if (cache.has_room(key_number(i), 500)) {
        put(cache, i, 500);
      }
    }
    return found;
  };
  fill();
  const uint64_t capacity = fill();
  ASSERT_GT(capacity, 20U);
  ASSERT_LT(capacity, 40U);

  for (uint64_t seed = 0; seed < 48; ++seed) {
    const std::string name = in_cache(seed % 2 == 0 ? "table" : "data");
    std::string bytes = dir.read(name);
    const size_t at = key_number(seed) % bytes.size();
    switch (seed / 2 % 4) {
      case 0:
        for (size_t i = at; i < bytes.size(); i += 97) bytes[i] ^= 1;
        break;
      case 1:
        bytes.resize(at);
        break;
      case 2:
        bytes.clear();
        break;
      default:
        bytes.assign(bytes.size(), '\xff');
    }
    dir.write(name, bytes);
    fill();
    fill();
    ASSERT_EQ(fill(), capacity) << seed;
    ASSERT_LE(size_of_files(), 20'000U);
  }
}

TEST_F(CacheEntries, SurviveAKillBeforeAnyRequest) {
  for (int fatal = 0;; ++fatal) {
    fs::remove_all(dir.path("cache"));
    const auto work = [&](SampleCache& cache) {
      return put(cache, 0, 100) && put(cache, 1, 9000) && put(cache, 1, 20'000);
    };
    const pid_t child = ::fork();
    if (child == 0) {
      WatchedFiles files([count = 0, fatal](std::string_view request, const std::string&) mutable {
        if (request != "read" && request != "size" && count++ == fatal) ::raise(SIGKILL);
      });
      SampleCache cache = open(kAmple, files);
      ::_exit(work(cache) ? 0 : 1);
    }
    int status = 0;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    SampleCache cache = open();
    const bool had_first = has(cache, 0, 100);
    ASSERT_TRUE(put(cache, 2, 100) && put(cache, 1, 20'000)) << fatal;
    EXPECT_EQ(has(cache, 0, 100), had_first) << fatal;
    EXPECT_TRUE(has(cache, 2, 100) && has(cache, 1, 20'000)) << fatal;
    if (WIFSIGNALED(status)) continue;
    EXPECT_EQ(status, 0);
    EXPECT_GT(fatal, 20);
    break;
  }
}

TEST_F(CacheEntries, LeaveTheDiskSomeRoom) {
  struct Crowded : HookedFiles {
    using HookedFiles::HookedFiles;
    DiskSpace space(const std::string&) override { return {20'000'000, available}; }
    uint64_t available = 5'000'000;
  } files([](std::string_view, const std::string&) {});
  SampleCache cache(files, dir.path("cache"), std::nullopt);
  EXPECT_EQ(cache.budget(), 4'000'000U);
  EXPECT_TRUE(put(cache, 0, 100));
  files.available = 1'000'000;
  EXPECT_FALSE(put(cache, 1, 100));
}

TEST_F(CacheEntries, OverTheLimitAreNotKept) {
  SampleCache cache = open();
  const Bytes untouched(size_t{512} << 20);
  EXPECT_EQ(cache.put(1, 1, untouched.view(), 0), SampleCache::Place::kNowhere);
  EXPECT_EQ(cache.used(), 0U);
}

TEST_F(CacheEntries, AreOnlyForTheirUser) {
  open();
  const fs::path own = fs::path(dir.path(in_cache("data"))).parent_path();
  EXPECT_EQ(fs::status(own).permissions(), fs::perms::owner_all);
  fs::rename(own, dir.path("elsewhere"));
  fs::create_symlink(dir.path("elsewhere"), own);
  EXPECT_THROW(open(), IoError);
  fs::remove(own);
  fs::create_directory(own);
  if (::chown(own.c_str(), ::geteuid() + 1, 0) == 0) {
    EXPECT_THROW(open(), IoError);
  }
}

TEST(CacheSize, IsBytesOrHasAUnit) {
  const std::map<std::string, uint64_t> sizes = {
      {"0", 0},           {"1000", 1000},     {"12.000000", 12},           {"2 kB", 2000},
      {"1.5KiB", 1536},   {"3m", 3U << 20},   {"500GB", 500'000'000'000U}, {"7 B", 7},
      {".5G", 1U << 29U}, {"1T", 1ULL << 40U}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(chosen_cache_size(text), bytes) << text;
  for (const char* text : {"-1", "GB", ".", "1.2.3", "5 apples", "1e9", "99999999P", "nan"}) {
    EXPECT_THROW(chosen_cache_size(text), UsageError) << text;
  }
}

TEST(Stamp, IsSettledOnlyOnceItsTickIsOver) {
  using namespace std::chrono;
  const auto now = [] { return nanoseconds(system_clock::now().time_since_epoch()); };
  const int64_t fresh = now().count() | 1;
  EXPECT_TRUE(settle({1, fresh, fresh}));
  EXPECT_GE(now().count() - fresh, nanoseconds(10ms).count());
  const int64_t whole = nanoseconds(ceil<seconds>(now()) + 1s).count();
  EXPECT_FALSE(settle({1, whole, whole}));
  const int64_t old = whole - nanoseconds(1min).count();
  EXPECT_TRUE(settle({1, old, old}));
}

class Cached : public SampleFolder {
 protected:
  std::shared_ptr<const CachedStore> open(FileSystem& files = system_files(),
                                          uint64_t budget = kAmple) const {
    const auto store = source().store;
    return std::make_shared<const CachedStore>(
        std::make_shared<const FileStore>(store->root(), store->names(), files), dir.path("cache"),
        budget, files);
  }
  Strings pixels_of(const std::shared_ptr<const SampleStore>& store) const {
    Strings images;
    for (uint64_t i = 0; i < store->size(); ++i) {
      images.push_back(load_pixels(store, i));
    }
    return images;
  }
  bool is_right(const std::shared_ptr<const SampleStore>& store) const {
    return pixels_of(store) == pixels_of(source().store);
  }
};

// A hundred small images on what claims to be a network file system.
class CachedFromServer : public Cached {
 protected:
  using Requests = std::map<std::string, int>;

  struct Server : HookedFiles {
    using HookedFiles::HookedFiles;
    Mount mount(const std::string& /*path*/) override { return {"nfs4", "", ""}; }
  };

  CachedFromServer() { write_all(0); }

  void write_all(int seed) const {
    for (int i = 5; i < 100; ++i) {
      dir.write("source/fox/" + std::to_string(i) + ".jpg", make_png({4, 4}, seed + i).view());
    }
  }

  Requests epoch(const std::shared_ptr<const CachedStore>& store) {
    of_source.clear();
    of_cache.clear();
    store->begin_pass();
    EXPECT_TRUE(is_right(store));
    return of_source;
  }

  Requests of_source;
  Requests of_cache;
  Server files{[this](std::string_view request, const std::string& path) {
    ++(path.ends_with(".jpg") ? of_source : of_cache)[std::string(request)];
  }};
};

TEST_F(CachedFromServer, ImagesAreCheckedOnceAndThenMostCostOneLocalRead) {
  const auto filling = open(files);
  EXPECT_EQ(epoch(filling), (Requests{{"open", 100}, {"read", 100}}));
  EXPECT_EQ(epoch(filling), (Requests{{"status", 8}}));
  const auto later = open(files);
  EXPECT_EQ(epoch(later), (Requests{{"status", 100}}));
  EXPECT_EQ(epoch(later), (Requests{{"status", 8}}));
  EXPECT_EQ(of_cache, (Requests{{"read", 100}}));
  Bytes bytes;
  later->read(0, bytes);
  EXPECT_EQ(format_of(bytes.view()), Format::kTiles);
}

TEST_F(CachedFromServer, OnceAFileHasChangedAllAreChecked) {
  const auto store = open(files);
  epoch(store);
  write_all(1000);
  epoch(store);
  dir.write("source/fox/99.jpg", make_png({4, 4}, 7).view());
  epoch(store);
  EXPECT_EQ(epoch(store), (Requests{{"status", 100}}));
}

TEST_F(Cached, ALocalFileThatChangesComesAsItIsNow) {
  for (int i = 5; i < 100; ++i) {
    dir.write("source/fox/" + std::to_string(i) + ".jpg", make_png({4, 4}, i).view());
  }
  const auto store = open();
  pixels_of(store);
  dir.write("source/fox/99.jpg", make_png({4, 4}, 7).view());
  EXPECT_TRUE(is_right(store));
  EXPECT_EQ(store->counts().misses, 101U);
}

TEST_F(Cached, AnImageThatWasReadTwiceIsWrittenOnce) {
  int locks = 0;
  WatchedFiles files([&](std::string_view request, const std::string&) {
    locks += request == "try_lock" ? 1 : 0;
  });
  const auto store = open(files);
  for (const uint64_t index : {0, 2}) {
    Bytes bytes;
    store->read(index, bytes);
    const Size size = open_stored(*store, index, bytes)->size();
    EXPECT_EQ(open_stored(*store, index, bytes)->size(), size);
  }
  EXPECT_EQ(locks, 2);
}

TEST_F(Cached, AFaultOfAnyRequestCostsTimeOnly) {
  const Strings right = pixels_of(source().store);
  std::set<std::string> failed;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    fs::remove_all(dir.path("cache"));
    bool armed = false;
    uint64_t count = seed << 32;
    const char* kinds[] = {"read", "size", "space", "try_lock", "truncate", "write"};
    WatchedFiles files([&](std::string_view request, const std::string& path) {
      if (!armed || path.ends_with(".jpg") || request != kinds[seed % 6]) return;
      if (key_number(++count) % 3 != 0) return;
      failed.emplace(request);
      throw IoError(request == "write" ? ENOSPC : EIO, path);
    });
    const auto store = open(files);
    armed = true;
    ASSERT_EQ(pixels_of(store), right);
    ASSERT_EQ(pixels_of(store), right);
    ASSERT_EQ(pixels_of(open()), right);
    const auto healed = open();
    ASSERT_EQ(pixels_of(healed), right);
    EXPECT_EQ(healed->counts().misses, 0U);
  }
  EXPECT_EQ(failed.size(), 6U);
}

TEST_F(Cached, AFullDiskIsReportedAndLeftAlone) {
  int writes = 0;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (request == "write" && ++writes > 0) throw IoError(ENOSPC, path);
  });
  const auto store = open(files);
  Bytes bytes;
  store->read(0, bytes);
  open_stored(*store, 0, bytes);
  open_stored(*store, 0, bytes);
  EXPECT_EQ(writes, 1);
  EXPECT_TRUE(store->counts().full);
}

TEST_F(Cached, AStoppedWriterHoldsUpNobodyForLong) {
  const auto store = open();
  {
    const auto held = system_files().try_lock(dir.path(in_cache("lock")));
    EXPECT_TRUE(is_right(store));
    EXPECT_EQ(store->counts().bytes, 0U);
  }
  EXPECT_TRUE(is_right(store) && is_right(store));
  EXPECT_EQ(store->counts().hits, 5U);
}

TEST_F(Cached, AnErrorOfTheSourceIsNotHidden) {
  pixels_of(open());
  WatchedFiles files([](std::string_view, const std::string& path) {
    if (path.ends_with(".jpg")) throw IoError(EIO, path);
  });
  Bytes bytes;
  EXPECT_THROW(open(files)->read(0, bytes), IoError);
  const auto store = open();
  fs::remove(dir.path("source/cat/0.jpg"));
  EXPECT_THROW(store->read(0, bytes), IoError);
}

TEST_F(Cached, AFileThatChangesWhileItIsReadIsNotServedLater) {
  const std::string name = "source/cat/0.jpg";
  const Bytes other = make_jpeg({160, 120}, 9);
  bool changed = false;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (request != "read" || path != dir.path(name) || std::exchange(changed, true)) return;
    dir.write("new", other.view());
    fs::rename(dir.path("new"), path);
  });
  const Strings before = pixels_of(source().store);
  EXPECT_EQ(pixels_of(open(files)), before);
  EXPECT_NE(pixels_of(source().store), before);
  EXPECT_TRUE(is_right(open()));
}

TEST_F(Cached, ALateWriterCannotPutOldContentBeforeAnotherDataset) {
  const auto slow = open();
  Bytes old;
  slow->read(0, old);
  const Strings before = pixels_of(source().store);
  // Of the same size in the cache, so that both take the same place.
  std::string changed = dir.read("source/cat/0.jpg");
  changed[changed.find("\xff\xdb") + 5] ^= 1;
  dir.write("source/cat/0.jpg", changed);
  const auto quick = open();
  EXPECT_NE(pixels_of(quick), before);
  const uint64_t bytes = quick->counts().bytes;
  open_stored(*slow, 0, old);
  EXPECT_EQ(quick->counts().bytes, bytes);
  EXPECT_TRUE(is_right(quick));
}

}  // namespace
}  // namespace stoker::test

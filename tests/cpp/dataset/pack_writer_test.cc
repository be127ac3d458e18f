#include "stoker/dataset/pack/pack_writer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <future>
#include <thread>

#include "dataset/sample_folder.h"
#include "stoker/dataset/array_store.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "storage/watched_files.h"

namespace stoker::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Strings = std::vector<std::string>;

class PackWriter : public SampleFolder {
 protected:
  // Leaves the first two shards finished.
  void pack_partly() const {
    PackOptions stopping = options;
    stopping.on_progress = [](const PackReport& report) {
      if (report.shards == 2) throw Error("enough");
    };
    EXPECT_THROW(pack_with(stopping), Error);
  }

  PackReport pack_with(const PackOptions& given, FileSystem& files = system_files()) const {
    const ImageFolder folder = source();
    return write_pack(folder.store, folder.labels, folder.classes, dir.path("pack"), given, files);
  }

  PackOptions as_rank(int rank, int world_size) const {
    PackOptions ranked = options;
    ranked.share = {rank, world_size};
    return ranked;
  }

  bool equals_undisturbed_pack() const {
    fs::remove_all(dir.path("undisturbed"));
    pack("undisturbed");
    return content_of("pack") == content_of("undisturbed");
  }

  static void wait_until(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!condition()) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  std::string refusal(const std::string& name = "pack") const {
    return message_of<UsageError>([&] { pack(name); });
  }
};

TEST_F(PackWriter, KeepsOrderPathsLabelsAndClasses) {
  const PackReport report = pack();
  const ImageFolder folder = source();
  const Pack packed = open_pack(dir.path("pack"));
  EXPECT_EQ(packed.classes, folder.classes);
  EXPECT_EQ(as_text(packed.labels.rows()), as_text(folder.labels.rows()));
  EXPECT_EQ(packed.identity, identity_of(*folder.store, folder.labels));
  EXPECT_EQ(packed.identity, identity_of(*packed.store, packed.labels));
  ASSERT_EQ(packed.store->size(), 5U);

  uint64_t source_bytes = 0;
  for (uint64_t i = 0; i < 5; ++i) {
    EXPECT_EQ(packed.store->relative_path(i), folder.store->relative_path(i));
    const std::string original = bytes_of(*folder.store, i);
    source_bytes += original.size();
    Bytes tiles;
    ASSERT_EQ(encode_tiles(as_bytes(original), tiles), i != 2);
    EXPECT_TRUE(bytes_of(*packed.store, i) == (i == 2 ? original : as_text(tiles.view())));
  }

  uint64_t pack_bytes = 0;
  for (const auto& [name, content] : content_of("pack")) pack_bytes += content.size();
  EXPECT_THAT(content_of("pack"),
              ElementsAre(::testing::Key("index.bin"), ::testing::Key("manifest.json"),
                          ::testing::Key("shard-000000.tar"), ::testing::Key("shard-000001.tar"),
                          ::testing::Key("shard-000002.tar")));
  EXPECT_THAT(PackCounters(report),
              ::testing::FieldsAre(5, 4, 0, 0, 0, 0, source_bytes, pack_bytes));
  EXPECT_EQ(report.shards, 3U);
}

TEST_F(PackWriter, KeepsOriginalsOnRequest) {
  options.encoding.keep_original = true;
  EXPECT_EQ(pack().as_tiles, 0U);
  const Pack packed = open_pack(dir.path("pack"));
  for (uint64_t i = 0; i < 5; ++i) {
    EXPECT_TRUE(bytes_of(*packed.store, i) == bytes_of(*source().store, i));
  }
}

TEST_F(PackWriter, GivesTheSameBytesOnAnyThreadsAndFromAPack) {
  std::string turned = dir.read("source/cat/1.jpg");
  turned.insert(2,
                "\xff\xe1\0\x1e"
                "Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\6\0\0"s);
  dir.write("source/cat/1.jpg", turned);
  pack();
  for (const int threads : {1, 7}) {
    options.threads = threads;
    const std::string name = "deep/er/" + std::to_string(threads);
    pack(name);
    EXPECT_TRUE(content_of(name) == content_of("pack"));
  }
  const Pack packed = open_pack(dir.path("pack"));
  const auto orientation = [&](uint64_t index) {
    const std::string stored = bytes_of(*packed.store, index);
    return packed.store->content(index, as_bytes(stored)).orientation;
  };
  EXPECT_EQ(orientation(0), 1);
  EXPECT_EQ(orientation(1), 6);
  write_pack(packed.store, packed.labels, packed.classes, dir.path("again"), options);
  EXPECT_TRUE(content_of("again") == content_of("pack"));
}

TEST_F(PackWriter, KeepsClassNamesOfAnyBytes) {
  const ImageFolder folder = source();
  const Strings classes = {"caf\xe9", "\"\\\n\xed\x95\x9c"};
  write_pack(folder.store, folder.labels, classes, dir.path("pack"));
  EXPECT_EQ(open_pack(dir.path("pack")).classes, classes);
}

TEST_F(PackWriter, KeepsVectorLabels) {
  const Labels labels(DType::kFloat16, {2}, Bytes(as_bytes("aabbccddeeffgghhiijj")));
  write_pack(source().store, labels, {}, dir.path("pack"));
  const Pack packed = open_pack(dir.path("pack"));
  EXPECT_EQ(packed.labels.dtype(), DType::kFloat16);
  EXPECT_THAT(packed.labels.shape(), ElementsAre(2));
  EXPECT_EQ(as_text(packed.labels.rows()), as_text(labels.rows()));

  const LabelMember member = label_member(labels, 1);
  EXPECT_EQ(member.extension, "npy");
  EXPECT_THAT(
      member.content,
      StartsWith("\x93NUMPY\1\0v\0{'descr': '<f2', 'fortran_order': False, 'shape': (2,)}"s));
  EXPECT_EQ(member.content.substr(127), "\nccdd");
}

TEST_F(PackWriter, RefusesArgumentsThatDisagree) {
  const ImageFolder folder = source();
  const std::string path = dir.path("pack");
  EXPECT_THROW(write_pack(folder.store, folder.labels, {"cat"}, path), UsageError);
  EXPECT_THROW(write_pack(folder.store, Labels::of_classes({}), {}, path), UsageError);
  EXPECT_THROW(
      write_pack(std::make_shared<FileStore>("/", NameTable()), Labels::of_classes({}), {}, path),
      UsageError);
  options.shard_samples = 0;
  EXPECT_THAT(refusal(), HasSubstr("1 or more samples"));
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(PackWriter, ListsEveryBadFileAndShowsNoPack) {
  const std::string whole = dir.read("source/dog/3.jpg");
  dir.write("source/dog/3.jpg", whole.substr(0, whole.size() / 2));
  dir.write("source/dog/5.jpg", "");
  dir.write("source/dog/6.jpg", "<!DOCTYPE html>");
  for (const bool keep_original : {false, true}) {
    options.encoding.keep_original = keep_original;
    EXPECT_THAT(message_of<BadFilesError>([&] { pack(); }),
                AllOf(HasSubstr("dog/3.jpg "), HasSubstr("dog/5.jpg "), HasSubstr("dog/6.jpg "),
                      HasSubstr("3 of 7 files")));
    EXPECT_THAT(message_of<DataError>([&] { open_pack(dir.path("pack")); }),
                HasSubstr("unfinished"));
  }
}

TEST_F(PackWriter, AFileThatVanishedIsABadFile) {
  const ImageFolder folder = source();
  fs::remove(dir.path("source/cat/1.jpg"));
  Strings problems;
  options.on_bad_file = [&](const std::string& problem) { problems.push_back(problem); };
  EXPECT_THROW(write_pack(folder.store, folder.labels, {}, dir.path("pack"), options),
               BadFilesError);
  EXPECT_THAT(problems, ElementsAre(HasSubstr("cat/1.jpg: No such file")));
}

TEST_F(PackWriter, BlamesNoFileForAShortageOfDescriptors) {
  WatchedFiles files([](std::string_view request, const std::string& /*path*/) {
    if (request == "open") throw IoError(EMFILE, "Too many open files.");
  });
  const ImageFolder folder = list_image_folder(dir.path("source"), {}, files);
  EXPECT_EQ(message_of<IoError>(
                [&] { write_pack(folder.store, folder.labels, {}, dir.path("pack"), options); }),
            "Too many open files. Try fewer readers.");
  EXPECT_FALSE(fs::exists(dir.path("pack")));
}

TEST_F(PackWriter, OverwritesNothingOfAnothers) {
  pack();
  const auto before = content_of("pack");
  EXPECT_THAT(refusal(), HasSubstr("holds a pack already"));
  EXPECT_TRUE(content_of("pack") == before);

  dir.write("tars/shard-000000.tar", "theirs");
  EXPECT_THAT(refusal("tars"), HasSubstr("not empty: it holds shard-000000.tar"));
  dir.write("mixed/stoker-pack.unfinished");
  dir.write("mixed/notes.txt");
  EXPECT_THAT(refusal("mixed"), HasSubstr("not empty: it holds notes.txt"));
  EXPECT_THAT(refusal("mixed/notes.txt"), HasSubstr("not a folder"));
}

TEST_F(PackWriter, KeepsASecondPackerOut) {
  const ImageFolder folder = source();
  PackOptions first = options;
  first.on_progress = [&](const PackReport&) {
    EXPECT_THAT(refusal(), HasSubstr("Another `stoker pack` is writing"));
  };
  write_pack(folder.store, folder.labels, {}, dir.path("pack"), first);
  EXPECT_EQ(open_pack(dir.path("pack")).store->size(), 5U);
}

TEST_F(PackWriter, ACallbackCancels) {
  options.on_progress = [](const PackReport& report) {
    if (report.samples == 1) throw Error("enough");
  };
  fs::create_directory(dir.path("pack"));
  EXPECT_EQ(message_of<Error>([&] { pack(); }), "enough");
  EXPECT_TRUE(fs::is_empty(dir.path("pack")));
}

TEST_F(PackWriter, AFullDiskIsExplainedAndCostsOneShard) {
  bool is_full = false;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (request == "append" && is_full) throw IoError(ENOSPC, "No space.");
    if (request == "rename" && path.ends_with(".receipt")) is_full = true;
  });
  EXPECT_THAT(message_of<IoError>([&] { pack("pack", files); }),
              AllOf(StartsWith("No space.\nThe disk is full"), HasSubstr("it needs about"),
                    HasSubstr("pack again")));
  EXPECT_EQ(pack().resumed, 2U);
}

TEST_F(PackWriter, TheManifestAppearsAfterAllElseIsOnTheDisk) {
  Strings steps;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (request == "finish" || request == "sync_folder") steps.emplace_back(request);
    if (request != "rename") return;
    const bool is_final = fs::path(path).parent_path() == dir.path("pack");
    steps.push_back(is_final ? fs::path(path).filename() : fs::path(path).extension());
  });
  pack("pack", files);
  EXPECT_THAT(Strings(steps.begin() + 8, steps.end()),
              ElementsAre("finish", ".shard", "finish", ".receipt", "finish", "index.bin", "finish",
                          "shard-000000.tar", "shard-000001.tar", "shard-000002.tar", "sync_folder",
                          "manifest.json", "sync_folder"));
}

// Failing every request from the nth on leaves what a kill at that point would.
TEST_F(PackWriter, DeathAtAnyPointLeavesAWholePackOrOneThatARerunCompletes) {
  options.encoding.keep_original = true;
  int requests = 0;
  WatchedFiles counting([&](std::string_view, const std::string&) { ++requests; });
  pack("whole", counting);

  for (int survived = 0; survived < requests; ++survived) {
    SCOPED_TRACE(survived);
    int left = survived;
    WatchedFiles dying([&](std::string_view, const std::string& path) {
      if (--left < 0) throw IoError(EIO, path);
    });
    message_of<IoError>([&] { pack("pack", dying); });
    if (fs::exists(dir.path("pack/stoker-pack.unfinished")) ||
        !message_of<Error>([&] { open_pack(dir.path("pack")); }).empty()) {
      pack();
    }
    EXPECT_TRUE(content_of("pack") == content_of("whole"));
    fs::remove_all(dir.path("pack"));
  }
}

TEST_F(PackWriter, ARerunReadsNoImageOfAFinishedShard) {
  pack_partly();
  std::atomic<int> opened = 0;
  WatchedFiles files([&](std::string_view request, const std::string&) {
    if (request == "open") ++opened;
  });
  const ImageFolder folder = list_image_folder(dir.path("source"), {}, files);
  EXPECT_EQ(
      write_pack(folder.store, folder.labels, folder.classes, dir.path("pack"), options).resumed,
      4U);
  EXPECT_EQ(opened, 1);
  EXPECT_TRUE(equals_undisturbed_pack());
}

TEST_F(PackWriter, ARerunNoticesWhatHasChanged) {
  const auto work_file = [&](const std::string& ending) {
    for (const auto& entry : fs::directory_iterator(dir.path("pack/stoker-pack.unfinished"))) {
      if (entry.path().extension() == ending) return entry.path();
    }
    return fs::path();
  };
  const std::vector<std::pair<std::function<void()>, uint64_t>> changes_and_kept = {
      {[&] {
         const auto time = fs::last_write_time(dir.path("source/cat/1.jpg"));
         std::string content = dir.read("source/cat/1.jpg");
         ++content[40];  // a quantization step
         dir.write("source/cat/1.jpg", content);
         fs::last_write_time(dir.path("source/cat/1.jpg"), time);
       },
       2},
      {[&] { fs::resize_file(work_file(".shard"), 100); }, 2},
      {[&] { fs::resize_file(work_file(".receipt"), 100); }, 2},
      {[&] { fs::copy(dir.path("source/dog/4.jpg"), dir.path("source/dog/0.jpg")); }, 2},
      {[&] { options.encoding.keep_original = true; }, 0},
      {[&] { options.encoding = {.short_side = 50}; }, 0},
      {[&] { options.encoding.quality = 50; }, 0},
      {[&] { options.shard_samples = 3; }, 0}};
  for (const auto& [change, kept] : changes_and_kept) {
    pack_partly();
    change();
    EXPECT_EQ(pack().resumed, kept);
    EXPECT_TRUE(equals_undisturbed_pack());
    fs::remove_all(dir.path("pack"));
  }
}

TEST_F(PackWriter, ARerunNoticesOtherPixelsInAnArray) {
  const auto pixels = std::make_shared<std::array<uint8_t, 4>>();
  const auto store = std::make_shared<ArrayStore>(
      std::shared_ptr<const uint8_t>(pixels, pixels->data()), ArrayStore::Layout{4, {1, 1}, 1});
  const Labels labels = Labels::of_classes(std::array<int64_t, 4>{});
  WatchedFiles files([](std::string_view request, const std::string& path) {
    if (request == "rename" && path.ends_with("index.bin")) throw IoError(EIO, path);
  });
  EXPECT_THROW(write_pack(store, labels, {}, dir.path("pack"), options, files), IoError);
  (*pixels)[3] = 'x';
  EXPECT_EQ(write_pack(store, labels, {}, dir.path("pack"), options).resumed, 2U);
  EXPECT_TRUE(bytes_of(*open_pack(dir.path("pack")).store, 3).ends_with('x'));
}

TEST_F(PackWriter, AFailedReadIsNeverMarkedAsBadAndCostsOneShard) {
  WatchedFiles files([](std::string_view request, const std::string& path) {
    if (request == "read" && path.ends_with("3.jpg")) throw IoError(EIO, "Cannot read 3.jpg.");
  });
  const ImageFolder folder = list_image_folder(dir.path("source"), {}, files);
  options.keep_bad = true;
  EXPECT_THAT(message_of<BadFilesError>(
                  [&] { write_pack(folder.store, folder.labels, {}, dir.path("pack"), options); }),
              AllOf(StartsWith("Cannot read 3.jpg."), HasSubstr("could not be read at all")));
  EXPECT_EQ(pack().resumed, 3U);
  EXPECT_TRUE(equals_undisturbed_pack());
}

TEST_F(PackWriter, ReadsOverlapOnOneThreadAndCancellingWaitsForNone) {
  // Shared with the threads that are abandoned.
  struct Storage {
    std::atomic<int> waiting = 0;
    std::atomic<bool> answers = false;
    WatchedFiles files{[this](std::string_view request, const std::string&) {
      if (request != "read") return;
      ++waiting;
      wait_until([this] { return answers.load(); });
    }};
  } storage;
  ImageFolder folder = list_image_folder(dir.path("source"), {}, storage.files);
  std::atomic<bool> released = false;
  std::shared_ptr<const SampleStore> store(folder.store.get(),
                                           [&](const void*) { released = true; });
  options.threads = 1;
  options.on_progress = [&](const PackReport&) {
    if (storage.waiting == 5) throw Error("enough");
  };
  EXPECT_EQ(message_of<Error>([&] {
              write_pack(std::move(store), folder.labels, {}, dir.path("pack"), options);
            }),
            "enough");
  EXPECT_FALSE(released);
  storage.answers = true;
  wait_until([&] { return released.load(); });
}

TEST_F(PackWriter, RanksShareTheShards) {
  // No rank leaves its first shard before all have begun theirs.
  std::atomic<int> begun = 0;
  WatchedFiles files([&](std::string_view request, const std::string& path) {
    if (request != "rename" || !path.ends_with(".shard")) return;
    ++begun;
    wait_until([&] { return begun >= 3; });
  });
  std::vector<std::future<PackReport>> ranks;
  for (const int rank : {0, 1, 2}) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      PackReport report = pack_with(as_rank(rank, 3), files);
      EXPECT_EQ(open_pack(dir.path("pack")).store->size(), 5U);
      return report;
    }));
  }
  for (auto& rank : ranks) EXPECT_GT(rank.get().packed_here, 0U);
  EXPECT_TRUE(equals_undisturbed_pack());

  EXPECT_TRUE(pack_with(as_rank(1, 3)).found_whole);
  options.encoding.keep_original = true;
  EXPECT_THROW(pack_with(as_rank(1, 3)), UsageError);
}

TEST_F(PackWriter, ARankDoesNotTakeAPackOfOtherImagesForItsOwn) {
  pack_with(as_rank(0, 2));
  dir.write("source/cat/0.jpg", make_jpeg({64, 64}, 9).view());
  for (const int rank : {0, 1}) {
    EXPECT_THAT(message_of<UsageError>([&] { pack_with(as_rank(rank, 2)); }),
                HasSubstr("another image in place of " + dir.path("source/cat/0.jpg")));
  }
}

TEST_F(PackWriter, ARankComparesEveryImageOfAPackThatIsThere) {
  const auto pixels = std::make_shared<std::array<uint8_t, 1000>>();
  const auto store = std::make_shared<ArrayStore>(
      std::shared_ptr<const uint8_t>(pixels, pixels->data()), ArrayStore::Layout{1000, {1, 1}, 1});
  const Labels labels = Labels::of_classes(std::vector<int64_t>(1000));
  options.shard_samples = 500;
  const auto pack_array = [&] {
    return write_pack(store, labels, {}, dir.path("pack"), as_rank(1, 2));
  };
  pack_array();
  EXPECT_TRUE(pack_array().found_whole);
  for (const size_t index : {1, 502, 999}) {
    (*pixels)[index] = 1;
    EXPECT_THAT(message_of<UsageError>(pack_array),
                HasSubstr("another image in place of " + store->name(index)));
    (*pixels)[index] = 0;
  }
}

TEST_F(PackWriter, RanksNeedNoLocks) {
  struct WithoutLocks : HookedFiles {
    WithoutLocks() : HookedFiles([](std::string_view, const std::string&) {}) {}
    std::unique_ptr<FileLock> try_lock(const std::string& /*path*/) override {
      return std::make_unique<FileLock>();
    }
  } files;
  options.shard_samples = 1;
  for (int round = 0; round < 10; ++round) {
    std::vector<std::future<PackReport>> ranks;
    for (const int rank : {0, 1, 2, 3}) {
      ranks.push_back(
          std::async(std::launch::async, [&, rank] { return pack_with(as_rank(rank, 4), files); }));
    }
    for (auto& rank : ranks) EXPECT_EQ(rank.get().samples, 5U);
    EXPECT_TRUE(equals_undisturbed_pack());
    fs::remove_all(dir.path("pack"));
  }
}

TEST_F(PackWriter, AFrozenRankHoldsUpNoOtherForLongAndDoesNoHarmWhenItWakes) {
  PackOptions frozen = as_rank(0, 2);
  PackOptions living = as_rank(1, 2);
  living.patience = std::chrono::milliseconds(1);
  std::optional<PackReport> other;
  frozen.on_progress = [&](const PackReport& report) {
    if (report.samples == 1 && !other) other = pack_with(living);
  };
  EXPECT_TRUE(pack_with(frozen).found_whole);
  EXPECT_EQ(other.value_or(PackReport()).packed_here, 5U);
  EXPECT_TRUE(equals_undisturbed_pack());
}

TEST_F(PackWriter, ARankChecksTheShardsOfAnEarlierRunForOneThatNeverCame) {
  pack_partly();
  dir.write("source/cat/0.jpg", make_jpeg({64, 64}, 9).view());
  const PackReport report = pack_with(as_rank(1, 2));
  EXPECT_EQ(report.resumed, 2U);
  EXPECT_EQ(report.outdated_shards, 1U);
  EXPECT_TRUE(equals_undisturbed_pack());
}

}  // namespace
}  // namespace stoker::test

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <latch>
#include <mutex>

#include "stoker/base/hash.h"
#include "stoker/dataset/folder/image_list.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/store/identity.h"
#include "stoker/dataset/store/index_limit.h"
#include "stoker/storage/cache_folder.h"
#include "stoker/text/unicode.h"
#include "storage/watched_files.h"
#include "support/stored_images.h"
#include "support/temp_dir.h"

namespace stoker::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Strings = std::vector<std::string>;

Strings paths_of(const SampleStore& store) {
  Strings paths(store.size());
  for (uint64_t i = 0; i < store.size(); ++i) paths[i] = store.relative_path(i);
  return paths;
}

std::vector<int64_t> labels_of(const ImageFolder& folder) {
  std::vector<int64_t> labels(folder.labels.size());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = load<int64_t>(folder.labels.row(i).data());
  return labels;
}

NameTable table_of(const Strings& names) {
  NameTable table;
  for (const std::string& name : names) table.add(name);
  return table;
}

// Starts with a/1.jpg and b/1.jpg.
class Listing : public ::testing::Test {
 protected:
  Listing() { add({"a/1.jpg", "b/1.jpg"}); }

  std::string path(const std::string& name = "") const { return dir.path("root/" + name); }
  void add(const Strings& names) const {
    for (const std::string& name : names) dir.write("root/" + name);
  }
  ImageFolder list() const { return list_image_folder(path()); }

  TempDir dir;
};

TEST_F(Listing, SortsFoldersByWholePathAndThenFiles) {
  const Strings order = {"B/1.jpg",    "a/1.jpg",   "a/10.jpg",    "a/2.jpg",
                         "a/z.jpg",    "a/s/1.jpg", "a/s-t/1.jpg", "a/s/u/1.jpg",
                         "a/s0/1.jpg", "a-b/1.jpg", "b/1.jpg"};
  if (fs::exists(path("B"))) GTEST_SKIP() << "this file system ignores case";
  add(order);
  const ImageFolder folder = list();
  EXPECT_THAT(paths_of(*folder.store), ElementsAreArray(order));
  EXPECT_THAT(folder.classes, ElementsAre("B", "a", "a-b", "b"));
  EXPECT_THAT(labels_of(folder), ElementsAre(0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3));
  EXPECT_THAT(folder.warnings, IsEmpty());
}

TEST_F(Listing, SortsStrayBytesAsPythonDoes) {
  if (::mkdir(path("\xe9").c_str(), 0700) != 0) GTEST_SKIP() << "this file system wants UTF-8";
  // U+00E9, U+D55C, then the stray bytes as U+DC80 and U+DCE9, then U+FF21.
  const Strings classes = {"a", "b", "\xc3\xa9", "\xed\x95\x9c", "\x80", "\xe9", "\xef\xbc\xa1"};
  for (const std::string& name : classes) add({name + "/1.jpg"});
  const ImageFolder folder = list();
  EXPECT_EQ(folder.classes, classes);
  EXPECT_EQ(folder.store->name(5), path("\\xe9/1.jpg"));
  Bytes bytes;
  EXPECT_NO_THROW(folder.store->read(5, bytes));
}

TEST_F(Listing, TakesTorchvisionsExtensionsAndCountsTheRest) {
  const Strings images = {"b/.2.jpg", "b/1.jpg", "b/2.Jpeg", "b/3.PNG",  "b/4.ppm",
                          "b/5.bmp",  "b/6.pgm", "b/7.tif",  "b/8.tiff", "b/9.webp"};
  add(images);
  add({"a/1.gif", "a/notes.txt", "b/more.TXT", "b/jpg", "README.md"});
  const ImageFolder folder = list();
  const Strings paths = paths_of(*folder.store);
  EXPECT_EQ(Strings(paths.begin() + 1, paths.end()), images);
  EXPECT_THAT(folder.warnings, ElementsAre(HasSubstr(": 2 .txt, 1 without one, 1 .gif.")));
}

TEST_F(Listing, IgnoresLitterSilently) {
  add({".DS_Store", "a/.DS_Store", "a/Thumbs.db", "a/._1.jpg", "__MACOSX/a/._1.jpg"});
  const ImageFolder folder = list();
  EXPECT_THAT(paths_of(*folder.store), ElementsAre("a/1.jpg", "b/1.jpg"));
  EXPECT_THAT(folder.classes, ElementsAre("a", "b"));
  EXPECT_THAT(folder.warnings, IsEmpty());
}

TEST_F(Listing, SkipsHiddenFoldersAndSaysHowTorchvisionDiffers) {
  add({"a/.thumbnails/x.jpg"});
  EXPECT_THAT(list().warnings,
              ElementsAre(AllOf(HasSubstr("a/.thumbnails"), HasSubstr("samples may differ"))));
  add({".ipynb_checkpoints/x.jpg"});
  EXPECT_THAT(labels_of(list()), ElementsAre(0, 1));
  EXPECT_THAT(list().warnings,
              ElementsAre(AllOf(HasSubstr(".ipynb_checkpoints"), HasSubstr("labels differ"))));
}

TEST_F(Listing, AnEmptyClassKeepsItsLabel) {
  fs::create_directory(path("aa"));
  EXPECT_THAT(labels_of(list()), ElementsAre(0, 2));
  EXPECT_THAT(list().warnings, ElementsAre(HasSubstr("keep their labels: aa.")));
}

TEST_F(Listing, FollowsLinksButEntersNoLoop) {
  dir.write("elsewhere/1.jpg");
  fs::create_symlink("../elsewhere", path("c"));
  fs::create_symlink("../b", path("a/also"));
  fs::create_symlink("1.jpg", path("a/2.jpg"));
  fs::create_symlink(".", path("a/loop"));
  fs::create_symlink("../..", path("a/up"));
  fs::create_symlink("gone", path("b/2.jpg"));
  fs::create_symlink("3.jpg", path("b/3.jpg"));
  const ImageFolder folder = list();
  EXPECT_THAT(paths_of(*folder.store),
              ElementsAre("a/1.jpg", "a/2.jpg", "a/also/1.jpg", "b/1.jpg", "c/1.jpg"));
  EXPECT_THAT(folder.warnings,
              ElementsAre(HasSubstr("contains them: a/loop, a/up."),
                          HasSubstr("nowhere: a/also/2.jpg, a/also/3.jpg, b/2.jpg, b/3.jpg.")));
}

TEST_F(Listing, APipeOrAFolderIsNoImage) {
  ASSERT_EQ(::mkfifo(path("a/2.jpg").c_str(), 0600), 0);
  add({"a/3.jpg/4.jpg"});
  EXPECT_THAT(paths_of(*list().store), ElementsAre("a/1.jpg", "a/3.jpg/4.jpg", "b/1.jpg"));
  EXPECT_THAT(list().warnings, ElementsAre(HasSubstr("devices: a/2.jpg.")));
}

TEST_F(Listing, AWarningStaysShort) {
  add({"1.jpg", "2.jpg", "3.jpg", "4.jpg", "5.jpg", "6.jpg", "7.jpg"});
  EXPECT_THAT(list().warnings,
              ElementsAre(HasSubstr("no class folder: 1.jpg, 2.jpg, 3.jpg, 4.jpg, 5.jpg and 2")));
}

TEST_F(Listing, WarnsOnlyOfNumbersThatAreOutOfOrder) {
  add({"n/0/1.jpg", "n/1/1.jpg", "n/2/1.jpg"});
  EXPECT_THAT(list_image_folder(path("n")).warnings, IsEmpty());
  add({"n/10/1.jpg"});
  const ImageFolder folder = list_image_folder(path("n"));
  EXPECT_THAT(folder.classes, ElementsAre("0", "1", "10", "2"));
  EXPECT_THAT(folder.warnings,
              ElementsAre(AllOf(HasSubstr("\"10\" has label 2 and \"2\" has label 3"),
                                HasSubstr("classes="))));
  const ImageFolder ordered =
      list_image_folder(path("n"), {.classes = Strings{"0", "1", "2", "10"}});
  EXPECT_THAT(labels_of(ordered), ElementsAre(0, 1, 3, 2));
  EXPECT_THAT(ordered.warnings, IsEmpty());
}

TEST_F(Listing, GivenClassesDecideTheLabels) {
  const auto with = [&](Strings classes) {
    return list_image_folder(path(), {.classes = classes});
  };
  const ImageFolder folder = with({"b", "absent", "a"});
  EXPECT_THAT(labels_of(folder), ElementsAre(2, 0));
  EXPECT_THAT(folder.classes, ElementsAre("b", "absent", "a"));
  EXPECT_THAT(folder.warnings, IsEmpty());
  EXPECT_THAT(message_of<UsageError>([&] { with({"a", "c"}); }), HasSubstr("given classes: b."));
  EXPECT_THAT(message_of<UsageError>([&] { with({"a", "b", "a"}); }), HasSubstr("\"a\" twice"));
}

TEST(Unicode, SpellingsOfOneTextDecomposeAlike) {
  EXPECT_EQ(decompose("\u1ec7"), U"e\u0323\u0302");
  EXPECT_EQ(decompose("e\u0302\u0323"), U"e\u0323\u0302");
  EXPECT_EQ(decompose("\u212b\ud55c\uac00"), U"A\u030a\u1112\u1161\u11ab\u1100\u1161");
  EXPECT_EQ(decompose("a\xe9"), (std::u32string{'a', 0xdce9}));
  for (const char* parts : {"\u0438\u0306", "\u1112\u1161", "xa\u0316\u0301"}) {
    EXPECT_TRUE(has_decomposed_letter(parts)) << parts;
  }
  // The last two have no shorter spelling in NFC.
  for (const char* whole : {"", "abc", "\u0439\ud55c", "q\u0301", "\u0915\u093c"}) {
    EXPECT_FALSE(has_decomposed_letter(whole)) << whole;
  }
}

TEST_F(Listing, AsksForManyFoldersAndLinksAtOnce) {
  for (int i = 0; i < 8; ++i) {
    add({"c" + std::to_string(i) + "/1.jpg"});
    fs::create_symlink("1.jpg", path("a/link" + std::to_string(i) + ".jpg"));
  }
  std::latch folders(8);
  std::latch links(8);
  WatchedFiles files([&](std::string_view request, const std::string& name) {
    if (request == "list" && name.starts_with(path("c"))) folders.arrive_and_wait();
    if (name.starts_with(path("a/link"))) links.arrive_and_wait();
  });
  EXPECT_EQ(list_image_folder(path(), {}, files).store->size(), 18U);
}

TEST_F(Listing, EndsWhenItIsCancelled) {
  const auto cancelled = std::make_shared<std::atomic<bool>>();
  WatchedFiles files([&](std::string_view request, const std::string&) {
    if (request == "list") {
      EXPECT_FALSE(cancelled->exchange(true));
    }
  });
  EXPECT_THROW(list_image_folder(path(), {.cancelled = cancelled}, files), IoError);
}

class KeptListings : public Listing {
 protected:
  // The folders that had to be listed. The result must be that of a listing with no cache.
  Strings relisted() {
    listed.clear();
    const ImageFolder kept = list_image_folder(path(), {.cache = dir.path("cache")}, files);
    const ImageFolder fresh = list();
    EXPECT_EQ(paths_of(*kept.store), paths_of(*fresh.store));
    EXPECT_EQ(labels_of(kept), labels_of(fresh));
    EXPECT_EQ(kept.classes, fresh.classes);
    EXPECT_EQ(kept.warnings, fresh.warnings);
    std::ranges::sort(listed);
    return listed;
  }
  std::string index_path() const {
    for (const auto& entry :
         fs::directory_iterator(index_folder(system_files(), dir.path("cache")))) {
      if (!entry.path().has_extension()) return entry.path();
    }
    return {};
  }

  struct Files : HookedFiles {
    explicit Files(KeptListings& owner)
        : HookedFiles([&owner](std::string_view request, const std::string& name) {
            if (request == owner.failing) throw IoError(ENOSPC, name);
          }),
          test(owner) {}
    FileStatus current_status(const std::string& name) override {
      FileStatus status = HookedFiles::current_status(name);
      if (test.stamp) status.stamp = *test.stamp;
      return status;
    }
    std::vector<FolderEntry> list(const std::string& folder) override {
      std::vector<FolderEntry> entries = HookedFiles::list(folder);
      const std::lock_guard lock(test.mutex);
      test.listed.push_back(fs::path(folder).filename());
      if (test.after_list) test.after_list(folder);
      return entries;
    }
    Mount mount(const std::string& /*path*/) override { return {test.mount_type, "", ""}; }
    KeptListings& test;
  };

  std::string failing;
  std::optional<FileStamp> stamp;
  std::string mount_type = "nfs4";
  std::function<void(const std::string&)> after_list;
  std::mutex mutex;
  Strings listed;
  Files files{*this};
};

TEST_F(KeptListings, OnlyChangedFoldersAreListedAgain) {
  add({"a/deep/2.jpg", "a/notes.txt", ".hidden/1.jpg", "3.jpg"});
  fs::create_directory(path("empty"));
  fs::create_symlink(".", path("a/loop"));
  EXPECT_THAT(relisted(), ElementsAre("a", "b", "deep", "empty", "root"));
  EXPECT_THAT(relisted(), IsEmpty());
  add({"a/deep/3.jpg"});
  EXPECT_THAT(relisted(), ElementsAre("deep"));
  const auto time = fs::last_write_time(path("b"));
  fs::rename(path("b/1.jpg"), path("b/2.jpg"));
  fs::last_write_time(path("b"), time);  // as rsync and tar do
  EXPECT_THAT(relisted(), ElementsAre("b"));
  fs::remove_all(path("a"));
  EXPECT_THAT(relisted(), ElementsAre("root"));
  EXPECT_THAT(relisted(), IsEmpty());
}

TEST_F(KeptListings, FoldersOfAnObjectStoreAreAlwaysListed) {
  stamp = FileStamp{4096, 1, 1};
  relisted();
  mount_type = "fuse.s3fs";
  add({"a/2.jpg"});
  EXPECT_THAT(relisted(), ElementsAre("a", "b", "root"));
}

TEST_F(KeptListings, LinksAreFollowedAnew) {
  fs::create_symlink(dir.path("target"), path("a/2.jpg"));
  relisted();
  dir.write("target");
  EXPECT_THAT(relisted(), IsEmpty());
  fs::remove(dir.path("target"));
  dir.write("target/3.jpg");
  EXPECT_THAT(relisted(), ElementsAre("2.jpg"));
}

TEST_F(KeptListings, AChangeDuringTheListingIsSeenByTheNext) {
  after_list = [&](const std::string& folder) {
    if (folder == path("a")) add({"a/2.jpg"});
  };
  EXPECT_EQ(list_image_folder(path(), {.cache = dir.path("cache")}, files).store->size(), 2U);
  after_list = nullptr;
  EXPECT_THAT(relisted(), ElementsAre("a"));
}

TEST_F(KeptListings, TimesThatCouldHideAChangeAreNotTrusted) {
  using namespace std::chrono;
  const int64_t second =
      nanoseconds(ceil<seconds>(system_clock::now().time_since_epoch()) + 1s).count();
  for (const int64_t time : {second, int64_t{0}}) {
    stamp = FileStamp{4096, time, time};
    relisted();
    add({"a/" + std::to_string(time) + ".jpg"});
    EXPECT_THAT(relisted(), ElementsAre("a", "b", "root"));
  }
}

TEST_F(KeptListings, DamageAndFaultsCostTimeOnly) {
  for (const char* request :
       {"create_folder", "try_lock", "create", "append", "finish", "rename"}) {
    failing = request;
    EXPECT_EQ(relisted().size(), 3U) << request;
  }
  failing.clear();
  relisted();
  const std::string name = fs::relative(index_path(), dir.path());
  const std::string sound = dir.read(name);
  for (size_t at = 0; at < sound.size(); at += 23) {
    std::string flipped = sound;
    flipped[at] ^= 2;
    for (const std::string& damaged : {flipped, sound.substr(0, at)}) {
      dir.write(name, damaged);
      EXPECT_EQ(relisted().size(), 3U);
    }
  }
  fs::resize_file(index_path(), kMaxIndexBytes + 1);
  EXPECT_EQ(relisted().size(), 3U);
  EXPECT_THAT(relisted(), IsEmpty());
}

TEST_F(Listing, RefusesACacheAmongTheClasses) {
  EXPECT_THROW(list_image_folder(path(), {.cache = path("cache")}), UsageError);
  EXPECT_FALSE(fs::exists(path("cache")));
}

TEST_F(Listing, SaysWhyItFoundNothing) {
  add({"gifs/cat/1.gif", "pack/shard-000000.tar"});
  fs::create_directory(path("void"));
  const auto refusal = [&](const std::string& name) {
    return message_of<UsageError>([&] { list_image_folder(path(name)); });
  };
  EXPECT_THAT(refusal("a"), AllOf(HasSubstr("directly"), HasSubstr("ImageList")));
  EXPECT_THAT(refusal("gifs"), AllOf(HasSubstr("no images"), HasSubstr("1 .gif")));
  EXPECT_THAT(refusal("void"), HasSubstr("no class folders"));
  EXPECT_THAT(refusal("pack"), HasSubstr("Shards"));
  EXPECT_THROW(list_image_folder(path("missing")), IoError);
}

TEST_F(Listing, AsksNothingAboutAFile) {
  WatchedFiles files([](std::string_view request, const std::string& name) {
    EXPECT_FALSE(name.ends_with(".jpg")) << request;
  });
  EXPECT_EQ(list_image_folder(path(), {}, files).store->size(), 2U);
}

TEST_F(Listing, WorksWhereFoldersDoNotTellKinds) {
  struct Untyped : HookedFiles {
    using HookedFiles::HookedFiles;
    std::vector<FolderEntry> list(const std::string& folder) override {
      std::vector<FolderEntry> entries = HookedFiles::list(folder);
      for (FolderEntry& entry : entries) entry.kind = FileKind::kUnknown;
      return entries;
    }
  } files([](std::string_view, const std::string&) {});
  EXPECT_THAT(paths_of(*list_image_folder(path(), {}, files).store),
              ElementsAre("a/1.jpg", "b/1.jpg"));
}

TEST_F(Listing, AnUnreadableFolderIsAnErrorNotAnEmptyClass) {
  WatchedFiles files([&](std::string_view request, const std::string& name) {
    if (request == "list" && name == path("b")) throw IoError(EIO, name);
  });
  EXPECT_THROW(list_image_folder(path(), {}, files), IoError);
}

TEST_F(Listing, ErrorsOfAStoreNameTheFile) {
  dir.write("root/a/1.jpg", "<!DOCTYPE html>");
  fs::resize_file(path("b/1.jpg"), kMaxFieldBytes + 1);
  const auto store = list().store;
  Bytes bytes;
  EXPECT_THAT(message_of<DataError>([&] { load_pixels(store, 0); }),
              AllOf(HasSubstr(path("a/1.jpg ")), HasSubstr("`stoker verify /")));
  EXPECT_THAT(message_of<DataError>([&] { store->read(1, bytes); }),
              HasSubstr(path("b/1.jpg is too large")));
  fs::remove(path("a/1.jpg"));
  EXPECT_THAT(message_of<IoError>([&] { store->read(0, bytes); }), HasSubstr(path("a/1.jpg")));
}

TEST(NameTable, FindsEachNameWhetherAddedOrReadFromABlob) {
  Strings names;
  for (size_t i = 0; i < 35; ++i) names.emplace_back(i * 5 % 11, static_cast<char>('A' + i));
  for (const NameTable& table : {table_of(names), NameTable(table_of(names).blob())}) {
    ASSERT_EQ(table.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) EXPECT_EQ(table[i], names[i]) << i;
  }
}

TEST_F(Listing, AStoreIsRebuiltFromItsRootAndNames) {
  const auto store = list().store;
  add({"a/0.jpg"});
  const FileStore copy(store->root(), NameTable(store->names().blob()));
  EXPECT_THAT(paths_of(copy), ElementsAre("a/1.jpg", "b/1.jpg"));
  EXPECT_EQ(copy.path(1), path("b/1.jpg"));
  EXPECT_THROW(NameTable("a\0b"s), DataError);
}

TEST_F(Listing, IdentityIsThatOfTheSameListAnywhere) {
  const ImageFolder folder = list();
  const auto elsewhere = make_image_list(table_of({"/x/a/1.jpg", "/x/b/1.jpg"}));
  const uint64_t identity = identity_of(*folder.store, folder.labels);
  EXPECT_EQ(identity_of(*elsewhere, folder.labels), identity);
  EXPECT_EQ(identity_of(elsewhere->names(), folder.labels), identity);
  // The definition in docs/reference/datasets.md.
  EXPECT_EQ(identity, hash64(as_bytes("\2\0\0\0\0\0\0\0a/1.jpg\0b/1.jpg\0int64\0"s +
                                      std::string(16, '\0') + "\1\0\0\0\0\0\0\0"s)));
}

TEST(ImageList, TakesNamesFromTheSharedFolder) {
  const auto store = make_image_list(table_of({"/d/ab/2.jpg", "/d//abc/./1.jpg", "/d/ab/2.jpg"}));
  EXPECT_EQ(store->root(), "/d");
  EXPECT_THAT(paths_of(*store), ElementsAre("ab/2.jpg", "abc/1.jpg", "ab/2.jpg"));
  EXPECT_THAT(paths_of(*make_image_list(table_of({"/d/1.jpg"}))), ElementsAre("1.jpg"));
  EXPECT_EQ(make_image_list(table_of({"/a/1.jpg", "/b/1.jpg"}))->path(1), "/b/1.jpg");
  EXPECT_EQ(make_image_list({})->size(), 0U);
}

TEST(ImageList, FixesRelativePathsAtOnce) {
  EXPECT_EQ(make_image_list(table_of({"a/1.jpg"}))->path(0), fs::current_path() / "a/1.jpg");
}

TEST(ImageList, RefusesWhatIsNoPath) {
  EXPECT_THAT(message_of<UsageError>([] { make_image_list(table_of({"a", ""})); }),
              HasSubstr("Path 1"));
  EXPECT_THROW(table_of({"a\0b"s}), UsageError);
}

TEST(Labels, AreRowsOfOneShape) {
  const Labels labels(DType::kInt16, {2}, Bytes(as_bytes("aabbccdd")));
  EXPECT_EQ(labels.size(), 2U);
  EXPECT_EQ(as_text(labels.row(1)), "ccdd");
  EXPECT_THROW(Labels(DType::kInt16, {2}, Bytes(6)), UsageError);
  EXPECT_THROW(Labels(DType::kInt16, {0}, Bytes()), UsageError);
  EXPECT_THROW(Labels(DType::kInt16, {2, 2}, Bytes(8)), UsageError);
  EXPECT_THROW(Labels(DType::kBFloat16, {}, Bytes(2)), UsageError);
}

}  // namespace
}  // namespace stoker::test

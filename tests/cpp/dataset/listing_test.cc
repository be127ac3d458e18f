#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "stoker/base/hash.h"
#include "stoker/dataset/identity.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/image_list.h"
#include "storage/watched_files.h"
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

Strings paths_of(const ImageStore& store) {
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
  EXPECT_THAT(folder.warnings, ElementsAre(HasSubstr("\"10\" has label 2 and \"2\" has label 3")));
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
  EXPECT_EQ(list_image_folder(path(), files).store->size(), 2U);
}

TEST_F(Listing, WorksWhereFoldersDoNotTellKinds) {
  struct Untyped : WatchedFiles {
    using WatchedFiles::WatchedFiles;
    std::vector<FolderEntry> list(const std::string& folder) override {
      std::vector<FolderEntry> entries = WatchedFiles::list(folder);
      for (FolderEntry& entry : entries) entry.kind = FileKind::kUnknown;
      return entries;
    }
  } files([](std::string_view, const std::string&) {});
  EXPECT_THAT(paths_of(*list_image_folder(path(), files).store), ElementsAre("a/1.jpg", "b/1.jpg"));
}

TEST_F(Listing, AnUnreadableFolderIsAnErrorNotAnEmptyClass) {
  WatchedFiles files([&](std::string_view request, const std::string& name) {
    if (request == "list" && name == path("b")) throw IoError(EIO, name);
  });
  EXPECT_THROW(list_image_folder(path(), files), IoError);
}

TEST_F(Listing, ErrorsOfAStoreNameTheFile) {
  dir.write("root/a/1.jpg", "<!DOCTYPE html>");
  fs::resize_file(path("b/1.jpg"), kMaxImageBytes + 1);
  const auto store = list().store;
  Bytes bytes;
  store->read(0, bytes);
  EXPECT_THAT(message_of<DataError>([&] { store->open(0, bytes.view()); }),
              AllOf(HasSubstr(path("a/1.jpg ")), HasSubstr("`stoker verify /")));
  EXPECT_THAT(message_of<DataError>([&] { store->read(1, bytes); }),
              HasSubstr(path("b/1.jpg is too large")));
  fs::remove(path("a/1.jpg"));
  EXPECT_THAT(message_of<IoError>([&] { store->read(0, bytes); }), HasSubstr(path("a/1.jpg")));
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
  // The definition in docs/packs.md.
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

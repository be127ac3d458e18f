#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <thread>

#include "stoker/base/error.h"
#include "stoker/storage/byte_count.h"
#include "stoker/storage/indexed_files.h"
#include "stoker/storage/path.h"
#include "stoker/storage/tar_writer.h"
#include "storage/watched_files.h"
#include "support/temp_dir.h"

namespace stoker::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(SystemFiles, ReadsUpToTheEnd) {
  const TempDir dir;
  write_file(system_files(), dir.path("a"), as_bytes("0123456789"));
  const auto file = system_files().open(dir.path("a"));
  Bytes out(4);
  EXPECT_EQ(file->size(), 10U);
  EXPECT_EQ(file->read(3, out.span()), 4U);
  EXPECT_EQ(as_text(out.view()), "3456");
  EXPECT_EQ(file->read(8, out.span()), 2U);
  EXPECT_EQ(file->read(99, out.span()), 0U);
}

TEST(SystemFiles, AnErrorHasThePathAndTheNumber) {
  const TempDir dir;
  try {
    system_files().open(dir.path("new\nline"));
    FAIL();
  } catch (const IoError& error) {
    EXPECT_EQ(error.error_number(), ENOENT);
    EXPECT_THAT(error.what(), HasSubstr(dir.path("new\\x0aline")));
  }
}

TEST(SystemFiles, RefusesWhatIsNoFileWithoutWaiting) {
  const TempDir dir;
  ASSERT_EQ(::mkfifo(dir.path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(message_of<IoError>([&] { system_files().open(dir.path("pipe")); }),
              HasSubstr("a pipe or a device"));
  EXPECT_THAT(message_of<IoError>([&] { system_files().open(dir.path()); }),
              HasSubstr("Is a directory"));
}

TEST(SystemFiles, NeverOverwrites) {
  const TempDir dir;
  dir.write("a", "old");
  EXPECT_THROW(system_files().create(dir.path("a")), IoError);
  EXPECT_EQ(dir.read("a"), "old");
}

TEST(SystemFiles, ALockHasOneHolder) {
  const TempDir dir;
  auto lock = system_files().try_lock(dir.path("lock"));
  EXPECT_TRUE(lock);
  EXPECT_FALSE(system_files().try_lock(dir.path("lock")));
  lock.reset();
  EXPECT_TRUE(system_files().try_lock(dir.path("lock")));
}

TEST(ReadFile, RefusesAFileOverTheLimitBeforeAllocating) {
  const TempDir dir;
  dir.write("a", "12345");
  Bytes out;
  EXPECT_THAT(message_of<DataError>([&] { read_file(system_files(), dir.path("a"), 4, out); }),
              AllOf(HasSubstr(dir.path("a")), HasSubstr("the limit is 4 bytes")));
  EXPECT_EQ(out.capacity(), 0U);
  read_file(system_files(), dir.path("a"), 5, out);
  EXPECT_EQ(as_text(out.view()), "12345");
}

TEST(Path, IsMadeAbsoluteWithoutResolvingParents) {
  EXPECT_EQ(absolute_path("./a//b/", "/base"), "/base/a/b");
  EXPECT_EQ(absolute_path("../a", "/base"), "/base/../a");
  EXPECT_EQ(absolute_path("/a/./b", "/base"), "/a/b");
  EXPECT_EQ(absolute_path(".", "/"), "/");
  EXPECT_THROW(absolute_path(""), UsageError);
  EXPECT_THROW(absolute_path(std::string_view("a\0b", 3)), UsageError);
}

TEST(Path, LiesWithinSeesThroughLinks) {
  const TempDir dir;
  dir.write("source/a/1.jpg");
  fs::create_symlink("source/a", dir.path("link"));
  const auto within = [&](std::string_view name) {
    return lies_within(system_files(), dir.path(name), dir.path("source"));
  };
  EXPECT_TRUE(within("source"));
  EXPECT_TRUE(within("source/new/pack"));
  EXPECT_TRUE(within("link/pack"));
  EXPECT_TRUE(within("link/../pack"));
  EXPECT_TRUE(within("new/../source/pack"));
  EXPECT_FALSE(within("source-pack"));
  EXPECT_FALSE(within("source/../pack"));
}

TEST(FormatBytes, PicksAUnit) {
  EXPECT_EQ(format_bytes(1023), "1023 bytes");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(~uint64_t{0}), "16.0 EiB");
}

TEST(TarWriter, TellsWhereMembersLieAndWhatItWrote) {
  const TempDir dir;
  TarWriter tar(system_files().create(dir.path("a.tar")));
  const std::string large(3 << 20, 'x');
  EXPECT_EQ(tar.add("0.cls", as_bytes("7")), 512U);
  EXPECT_EQ(tar.add("1.jpg", as_bytes(large)), 1536U);
  EXPECT_EQ(tar.add("1.cls", as_bytes("8")), 2048 + large.size());
  tar.finish();

  const std::string bytes = dir.read("a.tar");
  EXPECT_EQ(bytes.size(), tar.size());
  EXPECT_EQ(hash64(as_bytes(bytes)), tar.checksum());
  EXPECT_EQ(bytes.substr(1024, 5), "1.jpg");
  EXPECT_TRUE(bytes.compare(1536, large.size(), large) == 0);
  EXPECT_TRUE(bytes.ends_with(std::string(1024, '\0')));
}

class OpenFilesTest : public ::testing::Test {
 protected:
  static constexpr size_t kLimit = 64;

  void SetUp() override {
    ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual_), 0);
    const rlimit low = {kLimit, usual_.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &low), 0);
    for (size_t i = 0; i < 200; ++i) dir_.write(std::to_string(i), std::string(1, char(i)));
  }
  void TearDown() override { ::setrlimit(RLIMIT_NOFILE, &usual_); }

  IndexedFiles files_of(size_t count) {
    std::vector<IndexedFiles::File> list(count);
    for (size_t i = 0; i < count; ++i) list[i].path = dir_.path(std::to_string(i));
    return {files_, std::move(list), [](size_t, const ReadableFile&) { return true; }};
  }

  static void read_all(const IndexedFiles& files, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      uint8_t byte = 0;
      ASSERT_EQ(files.read(i, 0, {&byte, 1}), 1U);
      ASSERT_EQ(byte, i);
    }
  }

  size_t take_opened() { return opened_.exchange(0); }

 private:
  TempDir dir_;
  rlimit usual_ = {};
  std::atomic<size_t> opened_{0};
  HookedFiles files_{[this](std::string_view request, const std::string&) {
    opened_ += request == "open" ? 1 : 0;
  }};
};

TEST_F(OpenFilesTest, OpensEachOnceAndReturnsItsShare) {
  for (int round = 0; round < 3; ++round) {
    const IndexedFiles files = files_of(kLimit / 2);
    EXPECT_TRUE(files.all_stay_open());
    read_all(files, kLimit / 2);
    read_all(files, kLimit / 2);
    EXPECT_EQ(take_opened(), kLimit / 2);
  }
}

TEST_F(OpenFilesTest, ThreadsAndSetsShareHalfOfTheLimit) {
  const IndexedFiles first = files_of(200);
  const IndexedFiles second = files_of(200);
  EXPECT_FALSE(first.all_stay_open());
  const auto read_both = [&] {
    read_all(first, 200);
    read_all(second, 200);
  };
  std::vector<std::thread> threads(7);
  for (std::thread& thread : threads) thread = std::thread(read_both);
  for (std::thread& thread : threads) thread.join();
  take_opened();
  read_both();
  EXPECT_EQ(take_opened(), 400 - kLimit / 2);
}

}  // namespace
}  // namespace stoker::test

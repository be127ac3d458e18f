#include "stoker/loader/read/path_reader.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "stoker/loader/read/path_memory.h"
#include "support/temp_dir.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// Every open blocks, and that of a file named "stuck" until it is released.
class SleepyFiles final : public ReadOnlyFileSystem {
 public:
  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    ++opens;
    do {
      std::this_thread::sleep_for(1ms);
    } while (path.ends_with("stuck") && !is_released);
    return system_files().open(path);
  }
  FileStatus status(const std::string& path) override { return system_files().status(path); }
  std::vector<FolderEntry> list(const std::string& /*folder*/) override { return {}; }

  std::atomic<int> opens = 0;
  std::atomic<bool> is_released = false;
};

class PathReaderTest : public testing::Test {
 protected:
  void TearDown() override {
    files_.is_released = true;
    stop();
  }

  void start(std::shared_ptr<SampleCache> cache = nullptr) {
    stop();
    reader_ = std::make_shared<PathReader>(PathReader::Options{std::move(cache)}, files_);
  }

  // The reader's threads each hold it, and use files_.
  void stop() {
    if (!reader_) return;
    reader_->cancel();
    ASSERT_TRUE(reader_->threads().wait(60s));
  }

  std::string take(const std::string& name) {
    const auto request = reader_->claim(folder_.path(name));
    if (!request) return "unexpected";
    EXPECT_TRUE(reader_->wait(*request, 60s));
    const std::optional<PathReader::File> file = PathReader::take(*request);
    return file ? std::string(as_text(file->bytes.view())) : "failed";
  }

  test::TempDir folder_;
  SleepyFiles files_;
  std::shared_ptr<PathReader> reader_;
};

TEST_F(PathReaderTest, EachExpectedFileIsReadOnceWhateverTheOrderOfItsUse) {
  start();
  for (int i = 0; i < 100; ++i) folder_.write(std::to_string(i), std::to_string(i * i));
  for (int i = 0; i < 100; ++i) reader_->expect(folder_.path(std::to_string(i)), i / 10);
  reader_->expect(folder_.path("missing"), 10);
  reader_->begin(0);
  for (int i = 99; i >= 0; --i) EXPECT_EQ(take(std::to_string(i)), std::to_string(i * i));
  EXPECT_EQ(take("missing"), "failed");
  EXPECT_EQ(take("5"), "unexpected");
  EXPECT_EQ(files_.opens, 101);
  EXPECT_TRUE(reader_->is_useful());
}

TEST_F(PathReaderTest, AFileThatChangesBeforeItsBatchIsReadAgain) {
  start();
  for (const char* name : {"changed", "same", "last"}) {
    folder_.write(name, "first");
    reader_->expect(folder_.path(name), 1);
  }
  while (files_.opens < 3) std::this_thread::sleep_for(1ms);
  EXPECT_EQ(take("last"), "first");
  folder_.write("changed", "the second");
  reader_->begin(1);
  EXPECT_EQ(take("changed"), "the second");
  EXPECT_EQ(take("same"), "first");
  EXPECT_LE(files_.opens, 4);
}

TEST_F(PathReaderTest, WrongGuessesThatHangHoldUpNoFileAndAreForgotten) {
  start();
  folder_.write("wanted", "content");
  for (int i = 0; i < 200; ++i) reader_->expect(folder_.path("stuck"), 1);
  reader_->expect(folder_.path("wanted"), 2);
  EXPECT_EQ(take("wanted"), "content");
  reader_->forget_before(2);
  EXPECT_EQ(take("stuck"), "unexpected");
}

TEST_F(PathReaderTest, TheCacheServesAFileUntilItChanges) {
  const auto cache = std::make_shared<SampleCache>(system_files(), folder_.path("cache"), 1 << 20);
  folder_.write("file", "first");
  for (int run = 0; run < 2; ++run) {
    start(cache);
    EXPECT_EQ(take("file"), "first");
  }
  EXPECT_EQ(files_.opens, 1);
  folder_.write("file", "later");
  EXPECT_EQ(take("file"), "later");
}

TEST(PathMemory, RecallsTheLatestPathsUntilItIsFull) {
  PathMemory memory(4);
  EXPECT_EQ(memory.recall(1), "");
  memory.remember(1, "first");
  memory.remember(2, "other");
  memory.remember(1, "second");
  EXPECT_EQ(memory.recall(1), "second");
  memory.remember(2, std::string(5000, 'x'));
  EXPECT_EQ(memory.recall(2), "other");
}

}  // namespace
}  // namespace stoker

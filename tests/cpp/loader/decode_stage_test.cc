// The two seams of a pipeline: decoding with no store, and a store on read-only files.
#include "stoker/loader/pipeline/decode_stage.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "stoker/dataset/cache/cached_store.h"
#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/store/store_view.h"
#include "stoker/loader/pipeline/decode_job.h"
#include "stoker/loader/pipeline/pipeline.h"
#include "stoker/transform/flip.h"
#include "storage/watched_files.h"
#include "support/stored_images.h"
#include "support/temp_dir.h"
#include "support/test_images.h"

namespace stoker::test {
namespace {

// Rows that the caller holds in memory.
class GivenRows final : public DecodeJob {
 public:
  GivenRows(std::vector<Row> rows, const OutputOptions& output)
      : DecodeJob(rows.size(), output, make_buffer_pool(1)), given_(std::move(rows)) {}

  ImageStack finish() {
    return stacker().finish([this](size_t row) { return name(row); });
  }

 private:
  std::optional<Row> fetch(size_t row, DecoderContext& /*context*/) override { return given_[row]; }
  std::string name(size_t row) const override { return "row " + std::to_string(row); }

  const std::vector<Row> given_;
};

class FedDirectly : public testing::Test {
 protected:
  FedDirectly() { stage->start(3); }
  ~FedDirectly() override {
    stage->cancel();
    EXPECT_TRUE(stage->threads().wait(std::chrono::minutes(1)));
  }

  std::shared_ptr<GivenRows> push(std::vector<DecodeJob::Row> rows,
                                  const OutputOptions& output = {}) {
    const auto job = std::make_shared<GivenRows>(std::move(rows), output);
    stage->push(job);
    return job;
  }

  const Compose unchanged;
  const std::array<uint8_t, 2> two = {10, 20};
  const Content pixels = {two, Content::Encoding::kPixels, {{2, 1}, 1}};
  const std::shared_ptr<DecodeStage> stage =
      std::make_shared<DecodeStage>(2, 1, std::make_shared<WorkMeter>());
};

TEST_F(FedDirectly, EachRowFollowsItsOwnPlan) {
  const RandomHorizontalFlip flip(1);
  Content mirrored = pixels;
  mirrored.orientation = 2;
  const auto job = push({{pixels, {unchanged}},
                         {pixels, {flip}},
                         {mirrored, {unchanged}},
                         {mirrored, {.transform = unchanged, .exif_transpose = true}}});
  ASSERT_EQ(stage->take(), job);
  const ImageStack images = job->finish();
  EXPECT_THAT(std::vector(images.pixels->data(), images.pixels->data() + 8),
              testing::ElementsAre(10, 20, 20, 10, 10, 20, 20, 10));
}

TEST_F(FedDirectly, AFileGivesThePixelsThatAStoreOfItGives) {
  const Bytes jpeg = make_jpeg({40, 24}, 1);
  const TempDir dir;
  dir.write("a", as_text(jpeg.view()));
  const auto job = push({{{jpeg.view()}, {unchanged}}}, {.stacked = false});
  stage->take();
  job->finish();
  EXPECT_EQ(as_text(job->stacker().take_samples().at(0).pixels.view()),
            load_pixels(std::make_shared<FileStore>(dir.path(), NameTable({"a\0", 2})), 0));
}

TEST_F(FedDirectly, ABadRowFailsOnlyItsBatchAndIsNamed) {
  const auto bad = push({{pixels, {unchanged}}, {{as_bytes("<html>")}, {unchanged}}});
  const auto good = push({{pixels, {unchanged}}});
  ASSERT_EQ(stage->take(), bad);
  EXPECT_THAT(message_of<DataError>([&] { bad->finish(); }),
              testing::StartsWith("row 1 is not an image"));
  ASSERT_EQ(stage->take(), good);
  EXPECT_EQ(good->finish().pixels->data()[1], 20);
}

// Has only the three methods that reading needs.
class OnlyReading final : public ReadOnlyFileSystem {
 public:
  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return system_files().open(path);
  }
  FileStatus status(const std::string& path) override { return system_files().status(path); }
  std::vector<FolderEntry> list(const std::string& path) override {
    return system_files().list(path);
  }
};

}  // namespace
}  // namespace stoker::test

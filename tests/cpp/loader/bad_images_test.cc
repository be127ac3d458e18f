// Replacing bad images, and finding them all.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>

#include "loader/fake_store.h"
#include "stoker/image/decode.h"
#include "stoker/inspect/inspection.h"
#include "stoker/loader/pass.h"

namespace stoker {
namespace {

// Every seventh image is bad, and of another size. Every tenth is too large to read.
std::shared_ptr<test::FakeStore> dirty_store(uint64_t size) {
  auto store = std::make_shared<test::FakeStore>(size);
  store->is_damaged = [](uint64_t index) { return index % 7 == 0; };
  store->size_of_image = [](uint64_t index) { return Size{index % 7 == 0 ? 9 : 5, 3}; };
  store->before_read = [](uint64_t index) {
    if (index % 10 == 0) throw DataError(std::to_string(index) + ".jpg is too large.\nRemove it.");
  };
  return store;
}

bool is_dirty(uint64_t index) { return index % 7 == 0 || index % 10 == 0; }

Pass replacing_pass(const std::shared_ptr<test::FakeStore>& store, int batch_size, int threads) {
  return {test::dataset_of(store),
          {.batch_size = batch_size},
          {3},
          std::make_shared<Position>(),
          {.threads = threads, .replacer = std::make_shared<Replacer>()}};
}

TEST(Replacer, ChoosesByTheKeyWhateverTheThreadsAndBatches) {
  const std::string is_damaged =
      " is a damaged or unsupported JPEG: Corrupt JPEG data: premature end of data segment.";
  std::vector<std::vector<uint64_t>> orders;
  for (const auto& [batch_size, threads] : {std::pair{1, 1}, {14, 1}, {16, 7}, {200, 3}}) {
    Pass pass = replacing_pass(dirty_store(200), batch_size, threads);
    std::vector<uint64_t>& order = orders.emplace_back();
    while (const std::optional<Batch> batch = pass.next()) {
      ASSERT_EQ(batch->images.shape.width, 5);
      auto replacement = batch->replacements.begin();
      for (size_t row = 0; row < batch->request.size(); ++row) {
        const uint64_t position = order.size();
        const uint64_t index = order.emplace_back(batch->request.indices[row]);
        ASSERT_FALSE(is_dirty(index));
        ASSERT_EQ(batch->images.pixels->data()[45 * row + 44], test::FakeStore::value_of(index));
        ASSERT_EQ(load<uint64_t>(batch->labels.data() + 8 * row), index);
        ASSERT_EQ(batch->request.valid[row] == 0, is_dirty(position));
        if (!is_dirty(position)) continue;
        ASSERT_EQ(replacement->row, row);
        const BadFile& own = replacement++->bad_files[0];
        EXPECT_EQ(own.name, std::to_string(position) + ".jpg");
        EXPECT_EQ(own.problem, own.name + (position % 10 == 0 ? " is too large." : is_damaged));
      }
      EXPECT_EQ(replacement, batch->replacements.end());
    }
    EXPECT_EQ(order.size(), 200);
    EXPECT_EQ(order, orders[0]);
  }
}

TEST(Replacer, LeavesWhatIsNotTheContentsFault) {
  const auto store = std::make_shared<test::FakeStore>(3);
  store->before_read = [](uint64_t index) {
    if (index == 0) throw IoError(EIO, "0.jpg cannot be read");
  };
  store->on_open = [](uint64_t index, bool /*read_by_this_thread*/) {
    if (index == 1) throw DecoderError("no Pillow");
  };
  Pass pass = replacing_pass(store, 1, 2);
  EXPECT_THROW(pass.next(), IoError);
  EXPECT_THAT([&] { pass.next(); }, testing::ThrowsMessage<UsageError>("1.jpg: no Pillow"));
  EXPECT_TRUE(pass.next().has_value());
}

TEST(Inspection, GivesEachImagesOutcomeInOrder) {
  using enum inspect::ImageFinding::Outcome;
  const auto store = dirty_store(1000);
  store->on_open = [](uint64_t index, bool /*read_by_this_thread*/) {
    if (index == 1) throw IoError(EIO, "1.jpg cannot be read");
    if (index == 2) throw DecoderError("no Pillow");
  };
  uint64_t next = 0;
  const auto check = [&](uint64_t index, const inspect::ImageFinding& finding) {
    ASSERT_EQ(index, next++);
    const auto usual = is_dirty(index) ? kBad : kSound;
    ASSERT_EQ(finding.outcome, index == 1 ? kUnreadable : index == 2 ? kUnchecked : usual);
  };
  inspect::inspect_images(store, 3, check, [] {});
  EXPECT_EQ(next, 1000);
  EXPECT_EQ(store->reads, 1000);
}

TEST(Inspection, KeepsMoreReadsInFlightThanItHasDecoders) {
  const auto store = std::make_shared<test::FakeStore>(2000);
  const auto in_flight = std::make_shared<std::atomic<int>>(0);
  const auto was_deep = std::make_shared<std::atomic<bool>>(false);
  store->before_read = [=](uint64_t /*index*/) {
    if (++*in_flight >= 8) *was_deep = true;
    if (!*was_deep) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    --*in_flight;
  };
  inspect::inspect_images(store, 1, [](uint64_t, const inspect::ImageFinding&) {}, [] {});
  EXPECT_TRUE(*was_deep);
}

TEST(Inspection, StopsForAShortageThatIsNoFilesFault) {
  const auto store = std::make_shared<test::FakeStore>(1000);
  store->before_read = [](uint64_t index) {
    if (index == 100) throw IoError(EMFILE, "too many open files");
  };
  EXPECT_THROW(inspect::inspect_images(
                   store, 2, [](uint64_t, const inspect::ImageFinding&) {}, [] {}),
               IoError);
}

}  // namespace
}  // namespace stoker

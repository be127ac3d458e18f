// Datasets made of others, arrays, weighted orders and last batches.
#include "stoker/dataset/dataset.h"

#include <gmock/gmock.h>

#include <numeric>

#include "stoker/dataset/array_store.h"
#include "stoker/loader/pass.h"
#include "stoker/transform/flip.h"

namespace stoker {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Steps = std::vector<std::shared_ptr<const Transform>>;

// Image i is the two pixels first + 2i and first + 2i + 1, and its label is the former.
Dataset pairs_from(uint8_t first, uint64_t count, const Steps& steps = {}) {
  const auto pixels = std::make_shared<std::vector<uint8_t>>(2 * count);
  std::iota(pixels->begin(), pixels->end(), first);
  std::vector<int64_t> labels(count);
  for (uint64_t i = 0; i < count; ++i) labels[i] = (*pixels)[2 * i];
  return {std::make_shared<ArrayStore>(std::shared_ptr<const uint8_t>(pixels, pixels->data()),
                                       ArrayStore::Layout{count, {2, 1}, 1}),
          Labels::of_classes(labels), std::make_shared<Compose>(steps)};
}

TEST(Dataset, KeepsEachPartsTransformAndLabelsInsideSubsets) {
  const Dataset mirrored = pairs_from(100, 3, {std::make_shared<RandomHorizontalFlip>(1)});
  const Dataset joined = Dataset::concatenate({pairs_from(0, 2), pairs_from(50, 0), mirrored});
  Pass pass(joined.subset({4, 1, 2}), {.batch_size = 3}, {}, std::make_shared<Position>(),
            {.threads = 2, .output = {.stacked = false}});
  const Batch batch = *pass.next();
  std::vector<int64_t> seen;
  for (size_t row = 0; row < batch.samples.size(); ++row) {
    const uint8_t* pixels = batch.samples[row].pixels.data();
    seen.insert(seen.end(), {load<int64_t>(batch.labels.data() + 8 * row), pixels[0], pixels[1]});
  }
  EXPECT_THAT(seen, ElementsAre(104, 105, 104, 2, 2, 3, 100, 101, 100));
  EXPECT_THAT([&] { joined.subset({5}); }, ThrowsMessage<UsageError>(HasSubstr("sample 5")));
}

TEST(WeightedDraws, NeverPickAWeightOfZero) {
  const std::vector<double> weights = {0, 3, 0, 0, 1, 0};
  const WeightedDraws again(weights, 1, true);
  std::vector<int> counts(weights.size());
  for (uint64_t key = 0; key < 4000; ++key) ++counts[again.draw(Key(key))];
  EXPECT_EQ(counts[1] + counts[4], 4000);
  EXPECT_NEAR(counts[1], 3000, 110);
  EXPECT_THAT(WeightedDraws(weights, 2, false).draw_all(Key(1)),
              testing::UnorderedElementsAre(1, 4));
}

TEST(Schedule, PadsTrimsOrLeavesTheLastBatchUneven) {
  const auto last_batches = [](Remainder remainder) {
    std::vector<std::vector<uint64_t>> batches;
    for (int rank = 0; rank < 3; ++rank) {
      const Schedule schedule(10,
                              {.batch_size = 2, .shard = Shard{rank, 3}, .remainder = remainder});
      if (schedule.batches_from(6) == 0) continue;
      batches.push_back(schedule.request(EpochOrder(10, false, {}, 0), 6).indices);
    }
    return batches;
  };
  using Batches = std::vector<std::vector<uint64_t>>;
  EXPECT_EQ(last_batches(Remainder::kPad), (Batches{{6, 7}, {8, 9}, {0, 1}}));
  EXPECT_EQ(last_batches(Remainder::kTrim), (Batches{{6}, {7}, {8}}));
  EXPECT_EQ(last_batches(Remainder::kUneven), (Batches{{6, 7}, {8, 9}}));
}

TEST(BufferPool, UsesASuppliedBlockFirstAndOnce) {
  const auto pool = std::make_shared<BufferPool>(2);
  pool->acquire(100);
  pool->supply(allocate_host_block(333));
  EXPECT_EQ(pool->acquire(100)->capacity(), 333);
  EXPECT_EQ(pool->acquire(100)->capacity(), 100);
  EXPECT_EQ(pool->acquire(100)->capacity(), 100);
  EXPECT_TRUE(pool->wants_supply());
}

}  // namespace
}  // namespace stoker

// Everything with threads or buffers: passes, the pipeline, reading ahead and the pool.
#include "stoker/loader/pipeline/pipeline.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <csignal>

#include "loader/fake_store.h"
#include "stoker/loader/pass.h"
#include "stoker/loader/pipeline/decode_stage.h"
#include "stoker/loader/read/read_ahead.h"
#include "stoker/os/descriptor_limit.h"
#include "stoker/os/pages.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;
using test::dataset_of;
using test::eventually;
using test::FakeStore;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

Pass pass_over(const std::shared_ptr<FakeStore>& store, int batch_size,
               const PipelineOptions& options) {
  return {dataset_of(store), {.batch_size = batch_size}, {}, std::make_shared<Position>(), options};
}

bool is_intact(const Batch& batch) {
  const size_t elements = batch.images.shape.elements();
  for (size_t row = 0; row < batch.request.size(); ++row) {
    const uint64_t index = batch.request.indices[row];
    const uint8_t* pixels = batch.images.pixels->data() + row * elements;
    if (load<uint64_t>(batch.labels.data() + 8 * row) != index) return false;
    const auto right = std::count(pixels, pixels + elements, FakeStore::value_of(index));
    if (static_cast<size_t>(right) != elements) return false;
  }
  return true;
}

// The number of samples, all of which must be intact.
size_t drain(Pass& pass) {
  size_t samples = 0;
  while (const std::optional<Batch> batch = pass.next()) {
    EXPECT_TRUE(is_intact(*batch));
    samples += batch->request.size();
  }
  return samples;
}

class KeyRecorder final : public Transform {
 public:
  void apply(Canvas& /*canvas*/, Key key) const override { sum += key.bits(); }
  mutable std::atomic<uint64_t> sum = 0;
};

TEST(Pass, DeliversTheOrderWhateverTheThreadsAndStorage) {
  constexpr uint64_t kSize = 203;
  const EpochOrder order(kSize, true, {9}, 0);
  for (const int threads : {1, 2, 7}) {
    for (const int batch_size : {1, 16, 500}) {
      for (const bool cheap : {false, true}) {
        const auto store = std::make_shared<FakeStore>(kSize, cheap);
        store->before_read = [](uint64_t index) {
          if (index % 37 == 0) std::this_thread::sleep_for(300us);
        };
        const auto keys = std::make_shared<KeyRecorder>();
        Pass pass(dataset_of(store, keys), {.batch_size = batch_size, .shuffle = true}, {9},
                  std::make_shared<Position>(), {.threads = threads, .read_budget = 8000});
        uint64_t position = 0;
        uint64_t key_sum = 0;
        while (const std::optional<Batch> batch = pass.next()) {
          ASSERT_TRUE(is_intact(*batch));
          for (const uint64_t index : batch->request.indices) {
            key_sum += order.key_at(position).bits();
            ASSERT_EQ(index, order.index_at(position++));
          }
        }
        EXPECT_EQ(position, kSize);
        EXPECT_EQ(keys->sum, key_sum);
        EXPECT_EQ(store->reads, kSize);
      }
    }
  }
}

TEST(Pass, MovesThePositionOnlyForDeliveredBatches) {
  const auto store = std::make_shared<FakeStore>(12);
  store->is_damaged = [](uint64_t index) { return index == 5; };
  const auto position = std::make_shared<Position>();
  Pass pass(dataset_of(store), {.batch_size = 4}, {}, position, {.threads = 2});
  ASSERT_TRUE(pass.wait(20s));
  EXPECT_EQ(position->current(), (Cursor{0, 0}));
  EXPECT_TRUE(pass.next());
  EXPECT_THROW(pass.next(), DataError);
  EXPECT_EQ(position->current(), (Cursor{0, 4}));
  EXPECT_TRUE(pass.next());
  EXPECT_EQ(position->current(), (Cursor{0, 12}));
  EXPECT_FALSE(pass.next());
  EXPECT_EQ(position->current(), (Cursor{1, 0}));
}

TEST(Pass, OfNothingIsEmpty) {
  Pass pass = pass_over(std::make_shared<FakeStore>(0), 4, {});
  EXPECT_EQ(drain(pass), 0U);
}

TEST(Pipeline, ReportsTheFirstFailingRowEvenIfItFailsLast) {
  const auto store = std::make_shared<FakeStore>(24);
  const auto later_row_failed = std::make_shared<std::atomic<bool>>(false);
  store->before_read = [=](uint64_t index) {
    if (index == 8) {
      EXPECT_TRUE(eventually([&] { return later_row_failed->load(); }));
      throw IoError(EIO, "8.jpg cannot be read");
    }
    if (index == 15) {
      *later_row_failed = true;
      throw IoError(EIO, "15.jpg cannot be read");
    }
  };
  store->is_damaged = [](uint64_t index) { return index == 18 || index == 23; };
  Pass pass = pass_over(store, 8, {.threads = 3});
  EXPECT_TRUE(is_intact(pass.next().value()));
  EXPECT_THAT([&] { pass.next(); }, ThrowsMessage<IoError>(HasSubstr("8.jpg cannot be read")));
  EXPECT_THAT([&] { pass.next(); }, ThrowsMessage<DataError>(HasSubstr("18.jpg is a damaged")));
}

TEST(Stacker, GivesOneErrorInWhateverOrderRowsArrive) {
  // A damaged row opens, so it can size the buffer before it fails.
  ASSERT_NO_THROW(open_content({test::damaged_jpeg({5, 3}).view()}));
  const auto pool = make_buffer_pool(1);
  for (const bool damaged : {false, true}) {
    const auto store = std::make_shared<FakeStore>(4);
    store->size_of_image = [](uint64_t index) { return Size{index < 2 ? 5 : int(index), 3}; };
    store->is_damaged = [=](uint64_t index) { return damaged && index == 1; };
    const Dataset dataset = dataset_of(store);
    const Bytes bytes(as_bytes("any eight bytes or more"));
    std::array<size_t, 4> rows = {0, 1, 2, 3};
    do {
      Stacker stacker(rows.size(), {}, *pool);
      for (const size_t row : rows) {
        try {
          dataset.decode(row, bytes.view(), {}, [&](Canvas& canvas) { stacker.add(row, canvas); });
        } catch (const DataError&) {
          stacker.fail(row, std::current_exception());
        }
      }
      ASSERT_THAT([&] { stacker.finish([&](size_t row) { return store->name(row); }); },
                  ThrowsMessage<Error>(HasSubstr(
                      damaged ? "1.jpg is a damaged"
                              : "0.jpg gives uint8 [3, 3, 5] and 2.jpg gives uint8 [3, 3, 2]")));
    } while (std::ranges::next_permutation(rows).found);
  }
}

TEST(Pipeline, ReportsThatMemoryRanOut) {
  const auto pool = std::make_shared<BufferPool>(
      1, [](size_t) -> std::unique_ptr<Block> { throw std::bad_alloc(); });
  Pass pass = pass_over(std::make_shared<FakeStore>(4), 4, {.threads = 2, .pool = pool});
  EXPECT_THROW(pass.next(), std::bad_alloc);
}

TEST(Pipeline, ReportsThatMemoryRanOutEvenForTheError) {
  struct Starved final : SampleStore {
    uint64_t size() const override { return 4; }
    std::string relative_path(uint64_t index) const override { return name(index); }
    std::string name(uint64_t /*index*/) const override { throw std::bad_alloc(); }
    void read(uint64_t /*index*/, Bytes& /*out*/) const override { throw std::bad_alloc(); }
    bool reads_are_cheap() const override { return true; }
  };
  const Dataset dataset(std::make_shared<Starved>(), Labels::of_classes(std::vector<int64_t>(4)),
                        std::make_shared<Compose>());
  Pass pass(dataset, {.batch_size = 2}, {}, std::make_shared<Position>(), {.threads = 2});
  EXPECT_THROW(pass.next(), std::bad_alloc);
  EXPECT_THROW(pass.next(), std::bad_alloc);
}

TEST(Pipeline, RefusesWrongRequests) {
  const Dataset dataset = dataset_of(std::make_shared<FakeStore>(4));
  EXPECT_THROW(Pipeline(dataset, {.prefetch = 0}), UsageError);
  EXPECT_THROW(Pipeline(dataset, {.output = {.dtype = DType::kInt32}}), UsageError);
  Pipeline pipeline(dataset, {.threads = 1});
  EXPECT_THROW(pipeline.submit({}), UsageError);
  EXPECT_THAT([&] { pipeline.submit({{4}, {Key()}, {1}}); },
              ThrowsMessage<UsageError>(AllOf(HasSubstr("no sample 4"), HasSubstr("of 4"))));
}

TEST(Pipeline, DecodesOnlyAFewBatchesAhead) {
  struct Case {
    int batch_size, prefetch, rows_ahead;
  };
  for (const Case& one : {Case{32, 2, 64}, Case{32, 3, 96}, Case{1, 2, 16}}) {
    const auto store = std::make_shared<FakeStore>(1000);
    const auto allowed = std::make_shared<std::atomic<int>>(one.rows_ahead);
    store->on_open = [=](uint64_t index, bool) { EXPECT_LT(index, allowed->load()); };
    Pass pass = pass_over(store, one.batch_size, {.threads = 2, .prefetch = one.prefetch});
    for (int step = 0; step < 20; ++step) {
      ASSERT_TRUE(eventually([&] { return store->opens >= *allowed; }));
      *allowed += one.batch_size;
      pass.next();
    }
  }
}

TEST(DecodeStage, OpensTheFewestJobsThatMakeItsJobsAndRows) {
  struct Idle final : Job {
    using Job::Job;
    void process(size_t /*row*/, DecoderContext& /*context*/) override {}
  };
  const auto open_rows = [](size_t rows_in_job) {
    DecodeStage stage(2, 16, std::make_shared<WorkMeter>());
    for (int job = 0; job < 100; ++job) stage.push(std::make_shared<Idle>(rows_in_job));
    return 100 * rows_in_job - stage.rows_not_open();
  };
  EXPECT_EQ(open_rows(32), 64);
  EXPECT_EQ(open_rows(3), 18);
}

TEST(ReadAhead, StaysWithinItsBudget) {
  constexpr int kFilesInBudget = 100;
  const auto store = std::make_shared<FakeStore>(2000);
  const size_t budget = kFilesInBudget * FakeStore::kFileSize;
  const auto reads = std::make_shared<ReadAhead>(store, budget, nullptr);
  BatchRequest request;
  request.indices.resize(store->size());
  std::iota(request.indices.begin(), request.indices.end(), 0);
  reads->enqueue(request);
  // Parked readers end once there is nothing more that they may read.
  reads->park();
  ASSERT_TRUE(reads->threads().wait(1min));
  EXPECT_GE(store->reads, kFilesInBudget);
  EXPECT_LE(store->reads, kFilesInBudget + kMostReaders);

  const auto other = std::make_shared<FakeStore>(2000);
  Pass pass = pass_over(other, 8, {.threads = 1, .read_budget = budget});
  ASSERT_TRUE(eventually([&] { return other->reads >= kFilesInBudget; }));
  for (int step = 0; step < 250; ++step) {
    const int read = other->reads;
    EXPECT_LE(read, other->opens + kFilesInBudget + kMostReaders);
    ASSERT_TRUE(is_intact(pass.next().value()));
  }
}

TEST(ReadAhead, AddsReadersWhileReadsBlock) {
  struct Gauge {
    std::atomic<int> now = 0;
    std::atomic<int> peak = 0;
  };
  for (const bool cheap : {false, true}) {
    const auto store = std::make_shared<FakeStore>(500, cheap);
    const auto gauge = std::make_shared<Gauge>();
    store->before_read = [=](uint64_t index) {
      const int now = ++gauge->now;
      int peak = gauge->peak;
      while (peak < now && !gauge->peak.compare_exchange_weak(peak, now)) continue;
      std::this_thread::sleep_for(1ms);
      EXPECT_TRUE(index < 200 || eventually([&] { return gauge->peak >= kUsualReaders; }));
      --gauge->now;
    };
    Pass pass = pass_over(store, 50, {.threads = 1});
    EXPECT_EQ(drain(pass), 500U);
    EXPECT_GE(gauge->peak, kUsualReaders);
    EXPECT_LE(gauge->peak, kMostReaders + 1);  // the decoder reads too
  }
}

TEST(ReadAhead, LeavesQuickCheapReadsToTheDecoders) {
  struct Watch {
    std::atomic<bool> slow = false;
    std::atomic<int> own_in_a_row = 0;
  };
  const auto store = std::make_shared<FakeStore>(100000, true);
  const auto watch = std::make_shared<Watch>();
  store->before_read = [=](uint64_t) {
    if (watch->slow) std::this_thread::sleep_for(1ms);
  };
  store->on_open = [=](uint64_t, bool own) {
    watch->own_in_a_row = own ? watch->own_in_a_row + 1 : 0;
  };
  Pass pass = pass_over(store, 16, {.threads = 1});
  const auto run_until = [&](const std::function<bool()>& done) {
    while (!done()) ASSERT_TRUE(pass.next());
  };
  const auto nothing_is_read_ahead = [&] {
    return watch->own_in_a_row >= 200 && store->reads <= store->opens + 1;
  };
  run_until(nothing_is_read_ahead);
  watch->slow = true;
  run_until([&] { return watch->own_in_a_row == 0; });
  watch->slow = false;
  run_until(nothing_is_read_ahead);
}

TEST(ReadPolicy, GrowsWithBlockedReadsAndShrinksWithout) {
  for (const bool cheap : {false, true}) {
    ReadPolicy policy(cheap);
    const int fewest = policy.readers();
    EXPECT_EQ(fewest == 0, cheap);
    for (int read = 0; read < 5000; ++read) policy.record(read % 50 == 0 ? 200us : 0us);
    EXPECT_EQ(policy.readers(), kUsualReaders);
    EXPECT_FALSE(policy.is_slow());
    for (int read = 0; read < 5000; ++read) policy.record({});
    EXPECT_EQ(policy.readers(), fewest);
  }
}

TEST(ReadPolicy, GoesDeeperWithTheLatencyAndBacksOffFromAQueue) {
  if (descriptor_limit() < 4 * kMostReaders) GTEST_SKIP() << "too few files may be open";
  ReadPolicy policy(false);
  const auto settle_at = [&](Clock::duration latency) {
    for (int read = 0; read < 1000; ++read) policy.record(latency);
    return policy;
  };
  const ReadPolicy near = settle_at(2ms);
  EXPECT_TRUE(near.is_slow());
  EXPECT_EQ(near.readers(), kUsualReaders);
  const ReadPolicy far = settle_at(50ms);
  EXPECT_GT(far.readers(), near.readers());
  EXPECT_GE(far.rows_ahead(), 4U * far.readers());
  EXPECT_GT(far.bytes_ahead(), near.bytes_ahead());
  EXPECT_LE(settle_at(5s).readers(), 8);
  EXPECT_EQ(settle_at(2ms).readers(), kUsualReaders);
}

TEST(Pipeline, AbandonsAStuckReadAndFreesAllWhenItReturns) {
  auto store = std::make_shared<FakeStore>(100);
  const std::weak_ptr<FakeStore> watched = store;
  const auto stuck = std::make_shared<std::atomic<int>>(0);
  store->before_read = [=](uint64_t index) {
    if (index != 10) return;
    *stuck = 1;
    EXPECT_TRUE(eventually([&] { return *stuck == 2; }));
  };
  {
    Pass pass = pass_over(store, 8, {.threads = 2});
    store.reset();
    EXPECT_TRUE(pass.next());
    ASSERT_TRUE(eventually([&] { return *stuck == 1; }));
    EXPECT_FALSE(pass.wait(10ms));
  }
  EXPECT_FALSE(watched.expired());
  *stuck = 2;
  EXPECT_TRUE(eventually([&] { return watched.expired(); }));
}

TEST(Pipeline, CanBeDroppedAtAnyMoment) {
  auto store = std::make_shared<FakeStore>(300);
  const std::weak_ptr<FakeStore> watched = store;
  store->before_read = [](uint64_t index) {
    if (index % 16 == 0) std::this_thread::sleep_for(100us);
  };
  std::vector<Batch> held;
  for (int round = 0; round < 30; ++round) {
    Pass pass = pass_over(store, 8, {.threads = 1 + round % 4});
    for (int step = 0; step < round % 7; ++step) held.push_back(pass.next().value());
  }
  store.reset();
  EXPECT_TRUE(eventually([&] { return watched.expired(); }));
  EXPECT_TRUE(std::ranges::all_of(held, is_intact));
}

TEST(ThreadGroup, KeepsSignalsFromItsThreadsAlone) {
  const auto blocks_interrupts = [] {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return sigismember(&mask, SIGINT) == 1;
  };
  const bool before = blocks_interrupts();
  bool inside = false;
  const ThreadGroup threads;
  threads.start("test", [&] { inside = blocks_interrupts(); });
  ASSERT_TRUE(threads.wait(20s));
  EXPECT_TRUE(inside);
  EXPECT_EQ(blocks_interrupts(), before);
}

TEST(BufferPool, ReusesOnlyWhatIsReleasedAndKeepsFew) {
  static int allocations = 0;
  allocations = 0;
  auto pool = std::make_shared<BufferPool>(2, [](size_t size) {
    ++allocations;
    return allocate_host_block(size);
  });
  std::array<Buffer, 5> buffers;
  for (Buffer& buffer : buffers) buffer = pool->acquire(100);
  EXPECT_EQ(allocations, 5);
  buffers = {};
  for (Buffer& buffer : buffers) buffer = pool->acquire(90);
  EXPECT_EQ(allocations, 8);
  buffers = {};

  const Buffer large = pool->acquire(kHugePageSize + 1);
  ASSERT_GT(large->capacity(), kHugePageSize);
  pool.reset();
  large->data()[kHugePageSize] = 7;
  EXPECT_EQ(large->data()[kHugePageSize], 7);
}

}  // namespace
}  // namespace stoker

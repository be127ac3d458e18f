// What slow storage asks for: the order of blocks, runs, guesses at the next epoch, and retries.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cerrno>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "dataset/sample_folder.h"
#include "loader/fake_store.h"
#include "stoker/dataset/open_images.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/loader/pass.h"
#include "stoker/loader/read/read_ahead.h"
#include "stoker/storage/pending_requests.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/storage/retrying_files.h"
#include "stoker/storage/tar_writer.h"
#include "storage/watched_files.h"

namespace stoker {
namespace {

using namespace std::chrono_literals;

// FakeStore's images, a hundred to a shard, with small gaps between them. Only the first and the
// last byte of each are set.
class Shelves final : public SampleStore, public ShardFiles {
 public:
  static constexpr uint64_t kInShard = 100;
  static constexpr uint64_t kImage = 9000;
  static constexpr uint64_t kStride = kImage + 24;

  explicit Shelves(uint64_t size) : images_(size) {}

  uint64_t size() const override { return images_.size(); }
  std::string relative_path(uint64_t index) const override { return name(index); }
  std::string name(uint64_t index) const override { return images_.name(index); }
  bool reads_are_cheap() const override { return true; }
  std::optional<Extent> extent(uint64_t index) const override {
    return Extent{this, index / kInShard, index % kInShard * kStride, kImage};
  }
  void read(uint64_t index, Bytes& out) const override {
    out.reset(kImage);
    read_span(index / kInShard, index % kInShard * kStride, out.span());
  }
  size_t read_span(uint64_t shard, uint64_t offset, std::span<uint8_t> out) const override {
    const uint64_t first = shard * kInShard + offset / kStride;
    const uint64_t count = divide_up<uint64_t>(out.size(), kStride);
    ++requests;
    before_request(first, count);
    for (uint64_t i = 0; i < count; ++i) {
      out[i * kStride] = out[i * kStride + kImage - 1] = test::FakeStore::value_of(first + i);
    }
    images_read += count;
    return out.size();
  }
  Content content(uint64_t index, ByteView bytes) const override {
    EXPECT_EQ(bytes.size(), kImage);
    EXPECT_EQ(bytes.front(), test::FakeStore::value_of(index));
    EXPECT_EQ(bytes.back(), bytes.front());
    return images_.content(index, bytes);
  }

  std::function<void(uint64_t first, uint64_t count)> before_request = [](uint64_t, uint64_t) {};
  mutable std::atomic<uint64_t> requests = 0;
  mutable std::atomic<uint64_t> images_read = 0;

 private:
  test::FakeStore images_;
};

Dataset shelved(const std::shared_ptr<const SampleStore>& store) {
  return {store, Labels::of_classes(std::vector<int64_t>(store->size())),
          std::make_shared<Compose>()};
}

ScheduleOptions in_blocks(int batch_size, uint64_t block_size, Shard shard = {}) {
  return {.batch_size = batch_size, .shuffle = true, .shard = shard, .block_size = block_size};
}

// The indices that it delivers, each of which must have its own pixels.
std::vector<uint64_t> indices_delivered(Pass& pass) {
  std::vector<uint64_t> indices;
  while (const std::optional<Batch> batch = pass.next()) {
    for (size_t row = 0; row < batch->request.size(); ++row) {
      indices.push_back(batch->request.indices[row]);
      EXPECT_EQ(batch->images.pixels->data()[row * batch->images.shape.elements()],
                test::FakeStore::value_of(indices.back()));
    }
  }
  return indices;
}

// All ranks' valid rows, step by step, from where the position stands.
std::vector<uint64_t> all_ranks_order(uint64_t size, ScheduleOptions options, int ranks,
                                      const Position& position) {
  std::vector<Walk> walks;
  walks.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    options.shard = Shard{rank, ranks};
    walks.emplace_back(Schedule(size, options), Seed{3}, std::make_shared<Position>(position));
  }
  std::vector<uint64_t> order;
  for (;;) {
    for (Walk& walk : walks) {
      const std::optional<BatchRequest> request = walk.request();
      if (!request) return order;
      for (size_t row = 0; row < request->size(); ++row) {
        if (request->valid[row] != 0) order.push_back(request->indices[row]);
      }
    }
  }
}

TEST(BlockOrder, GivesEachSampleOnceInRunsOfNeighbours) {
  Random random(Key(1));
  for (int round = 0; round < 150; ++round) {
    const uint64_t size = 1 + random.below(round % 3 == 0 ? 40 : 900);
    const Blocks blocks = {1 + random.below(round % 2 == 0 ? 6 : 70), 1 + random.below(20)};
    SCOPED_TRACE(testing::Message() << size << " " << blocks.size << " " << blocks.slots);
    const BlockOrder order(size, blocks, Key(round));
    std::set<uint64_t> seen;
    std::map<uint64_t, std::set<uint64_t>> runs;
    for (uint64_t position = 0; position < size; ++position) {
      const uint64_t index = order(position);
      ASSERT_LT(index, size);
      ASSERT_TRUE(seen.insert(index).second);
      runs[order.run_at(position).first].insert(index);
    }
    for (const auto& [first, members] : runs) {
      ASSERT_EQ(members.size(), order.run_at(first).count);
      ASSERT_LE(members.size(), blocks.size);
      const auto ends = std::ranges::count_if(
          members, [&, &all = members](uint64_t i) { return !all.contains((i + 1) % size); });
      ASSERT_LE(ends, 1);
    }
    ASSERT_LE(runs.size(), size / blocks.size + 2 * blocks.slots);
  }
}

TEST(BlockOrder, MixesSortedClassesAsAFullShuffleDoes) {
  constexpr uint64_t kSize = 100'000;
  constexpr Blocks kBlocks = {16, 64};
  const BlockOrder order(kSize, kBlocks, Key(2));
  size_t classes = 0;
  for (uint64_t step = 0; step < 300; ++step) {
    std::set<uint64_t> in_batch;
    for (uint64_t slot = 0; slot < 64; ++slot) in_batch.insert(order(step * 64 + slot) / 1000);
    classes += in_batch.size();
  }
  // 64 draws from 100 classes give 47.4 different ones on average.
  EXPECT_NEAR(static_cast<double>(classes) / 300, 47.4, 2);
}

TEST(BlockOrder, BeginsAsManyRunsInEachStep) {
  constexpr Blocks kBlocks = {8, 32};
  const BlockOrder order(32 * 8 * 20, kBlocks, Key(3));
  for (uint64_t step = 1; step < 8 * 18; ++step) {
    int begun = 0;
    for (uint64_t at = step * 32; at < (step + 1) * 32; ++at) begun += order.run_at(at).first == at;
    ASSERT_EQ(begun, 4) << step;
  }
}

TEST(BlockOrder, NeedsNoTableForAHugeEpoch) {
  const BlockOrder order(uint64_t{1} << 50, {32, 4096}, Key(4));
  const uint64_t position = (uint64_t{1} << 49) + 5;
  const BlockOrder::Run run = order.run_at(position);
  EXPECT_EQ(run.count, 32U);
  EXPECT_LT(std::abs(static_cast<int64_t>(order(position) - order(run.first))), 32);
}

TEST(BlockSchedule, IsTheSameOnAnyRanksAndResumesExactlyOnAny) {
  Random random(Key(5));
  for (int round = 0; round < 25; ++round) {
    const uint64_t size = 30 + random.below(500);
    const uint64_t block = 2 + random.below(9);
    const std::vector<uint64_t> whole = all_ranks_order(size, in_blocks(12, block), 1, {});
    ASSERT_EQ(whole.size(), size);
    for (const int ranks : {2, 3, 12}) {
      ASSERT_EQ(all_ranks_order(size, in_blocks(12 / ranks, block), ranks, {}), whole);
    }
    Position resumed;
    const uint64_t offset = 12 * (1 + random.below(size / 12 - 1));
    resumed.restore({0, offset}, 12);
    const auto rest = all_ranks_order(size, in_blocks(random.between(1, 9), block),
                                      random.between(1, 4), resumed);
    ASSERT_TRUE(std::ranges::equal(rest, std::span(whole).subspan(offset)));
  }
}

TEST(BlockPass, ReadsARunInOneRequestAndLittleMoreThanItsShare) {
  constexpr uint64_t kSize = 2003;
  for (const uint64_t offset : {0, 800}) {
    for (int rank = 0; rank < 2; ++rank) {
      const auto store = std::make_shared<Shelves>(kSize);
      const auto position = std::make_shared<Position>();
      position->restore({0, offset}, 8);
      Pass pass(shelved(store), in_blocks(4, 20, {rank, 2}), {}, position, {.threads = 2});
      const size_t share = indices_delivered(pass).size();
      EXPECT_EQ(share, divide_up<uint64_t>(kSize - offset, 2));
      // Runs are cut at the ends of shards and slots. A resumed run is read with its holes.
      EXPECT_LE(store->requests, share / 20 + kSize / Shelves::kInShard + 3 * uint64_t{4});
      EXPECT_LE(store->images_read, share + (offset == 0 ? 4 : 4 * 20));
    }
  }
}

TEST(BlockPass, ABadSpotFailsOnlyTheBatchOfItsOwnSample) {
  const auto store = std::make_shared<Shelves>(400);
  store->before_request = [](uint64_t first, uint64_t count) {
    if (first <= 123 && 123 < first + count) throw IoError(EIO, "a bad sector");
  };
  Pass pass(shelved(store), in_blocks(4, 10), {}, std::make_shared<Position>(), {.threads = 2});
  int failures = 0;
  for (int step = 0; step < 100; ++step) {
    failures += test::message_of<IoError>([&] { pass.next(); }) == "a bad sector" ? 1 : 0;
  }
  EXPECT_EQ(failures, 1);
}

std::shared_ptr<Shelves> slow_shelves(uint64_t size) {
  auto store = std::make_shared<Shelves>(size);
  store->before_request = [](uint64_t, uint64_t) { std::this_thread::sleep_for(2ms); };
  return store;
}

TEST(SlowPass, JoinsNeighbouringRows) {
  const auto store = slow_shelves(4000);
  Pass pass(shelved(store), {.batch_size = 50}, {}, std::make_shared<Position>(), {.threads = 2});
  EXPECT_EQ(indices_delivered(pass).size(), 4000U);
  EXPECT_EQ(store->images_read, 4000U);
  // The first are submitted before the storage is known to be slow.
  EXPECT_LT(store->requests, 1000U);
}

TEST(SlowPass, ReadsWhatIsCertainToComeWithoutDecodingIt) {
  const auto store = slow_shelves(1000);
  Pipeline pipeline(shelved(store), {.threads = 1});
  Walk walk(Schedule(1000, {.batch_size = 20, .shuffle = true}), {}, std::make_shared<Position>());
  pipeline.submit(walk.request().value());
  std::vector<BatchRequest> later(10);
  for (BatchRequest& request : later) pipeline.expect(request = walk.request().value(), true);
  EXPECT_TRUE(test::eventually([&] { return store->images_read == 220; }));
  for (const BatchRequest& request : later) pipeline.submit(request);
  for (int step = 0; step < 11; ++step) pipeline.take();
  EXPECT_EQ(store->images_read, 220U);
}

class CarryoverTest : public testing::Test {
 protected:
  static constexpr uint64_t kSize = 1600;

  std::vector<uint64_t> epoch(const Dataset& dataset, uint64_t number) {
    position->set_epoch(number);
    Pass pass(dataset, schedule, {7}, position, {.threads = 2, .head_start = head_start});
    return indices_delivered(pass);
  }

  std::vector<uint64_t> order_of_epoch(uint64_t number) const {
    const EpochOrder order = Schedule(kSize, schedule).order({7}, number, 20);
    std::vector<uint64_t> indices(kSize);
    for (uint64_t at = 0; at < kSize; ++at) indices[at] = order.index_at(at);
    return indices;
  }

  ScheduleOptions schedule = {.batch_size = 20, .shuffle = true};
  std::shared_ptr<Position> position = std::make_shared<Position>();
  std::shared_ptr<ReadAheadCarryover> head_start = std::make_shared<ReadAheadCarryover>();
};

TEST_F(CarryoverTest, ReadsSomeOfTheNextEpochEarlyAndNoneOfItTwice) {
  for (const uint64_t block_size : {0, 5}) {
    schedule.block_size = block_size;
    const auto store = slow_shelves(kSize);
    std::vector<uint64_t> all(kSize);
    std::iota(all.begin(), all.end(), 0);
    // Each pass of Python's makes its views anew.
    EXPECT_EQ(epoch(shelved(store).subset(all), 0), order_of_epoch(0));
    ASSERT_TRUE(test::eventually([&] { return store->images_read >= kSize + 60; }));
    // Parked readers end once there is nothing more that they may read.
    const auto reads = head_start->take(shelved(store).subset(all).images(), 0, nullptr);
    ASSERT_TRUE(reads->threads().wait(1min));
    ASSERT_GT(reads->rows_expected(), 0U);
    head_start->keep(reads);
    EXPECT_LE(store->images_read, kSize + kSize / 6);

    const auto last = std::exchange(head_start, nullptr);
    Pipeline pipeline(shelved(store).subset(all), {.threads = 2, .head_start = last});
    Walk walk(Schedule(kSize, schedule), {7}, position);
    while (std::optional<BatchRequest> request = walk.request()) pipeline.submit(*request);
    for (uint64_t step = 0; step < kSize / 20; ++step) pipeline.take();
    EXPECT_EQ(store->images_read, 2 * kSize);
    head_start = std::make_shared<ReadAheadCarryover>();
  }
}

TEST_F(CarryoverTest, AWrongGuessChangesNothing) {
  const auto store = slow_shelves(2 * kSize);
  std::vector<uint64_t> chosen(kSize);
  std::iota(chosen.begin(), chosen.end(), 0);
  schedule.block_size = 4;
  epoch(shelved(store).subset(chosen), 0);
  EXPECT_EQ(epoch(shelved(store).subset(chosen), 5), order_of_epoch(5));

  // The same indices now name other images, which Shelves::open checks.
  std::iota(chosen.begin(), chosen.end(), 1);
  Pass pass(shelved(store).subset(chosen), schedule, {7}, position, {.head_start = head_start});
  while (pass.next()) continue;
}

TEST_F(CarryoverTest, AGuessThatFailedIsReadAgain) {
  struct Log {
    std::mutex mutex;
    std::set<uint64_t> read;
    std::atomic<int> refused = 0;
    std::atomic<bool> mended = false;
  };
  const auto log = std::make_shared<Log>();
  const auto store = std::make_shared<Shelves>(kSize);
  store->before_request = [log](uint64_t first, uint64_t count) {
    std::this_thread::sleep_for(2ms);
    const std::lock_guard lock(log->mutex);
    if (count > 1 || log->read.insert(first).second || log->mended) return;
    ++log->refused;
    throw IoError(ENOENT, "gone");
  };
  epoch(shelved(store), 0);
  ASSERT_TRUE(test::eventually([&] { return log->refused > 0; }));
  log->mended = true;
  EXPECT_EQ(epoch(shelved(store), 1), order_of_epoch(1));
}

// PNG files of one row, on storage that takes two milliseconds to open one.
class SlowFolderTest : public CarryoverTest {
 protected:
  void write_all(int width) const {
    const Bytes png = test::make_png({width, 1}, 0);
    for (uint64_t i = 0; i < kSize; ++i) dir.write(name + std::to_string(i), png.view());
  }

  Dataset dataset() {
    NameTable names;
    for (uint64_t i = 0; i < kSize; ++i) names.add(name + std::to_string(i));
    return shelved(std::make_shared<FileStore>(dir.path(""), std::move(names), files));
  }

  void expect_width(const Dataset& images, int width, std::shared_ptr<WorkMeter> meter = nullptr) {
    Pass pass(images, schedule, {7}, position,
              {.threads = 2, .head_start = head_start, .meter = std::move(meter)});
    while (const std::optional<Batch> batch = pass.next()) {
      ASSERT_EQ(batch->images.shape.width, width);
    }
  }

  test::TempDir dir;
  std::string name = "image";
  std::atomic<uint64_t> opens = 0;
  std::atomic<uint64_t> checks = 0;
  test::WatchedFiles files{[this](std::string_view request, const std::string&) {
    if (request == "read") return;
    std::this_thread::sleep_for(2ms);
    ++(request == "open" ? opens : checks);
  }};
};

TEST_F(SlowFolderTest, AFileThatIsRewrittenBetweenEpochsComesAsItIsNow) {
  const Dataset images = dataset();
  for (int width = 1; width <= 3; ++width) {
    write_all(width);
    opens = 0;
    expect_width(images, width);
    ASSERT_TRUE(test::eventually([&] { return opens > kSize + 10; }));
  }
}

TEST_F(SlowFolderTest, AFileThatIsUnchangedIsOnlyChecked) {
  write_all(1);
  const Dataset images = dataset();
  expect_width(images, 1);
  ASSERT_TRUE(test::eventually([&] { return opens > kSize + 100; }));
  Pipeline pipeline(images, {.threads = 1, .head_start = head_start});
  Walk walk(Schedule(kSize, schedule), {7}, position);
  while (std::optional<BatchRequest> request = walk.request()) pipeline.submit(*request);
  for (uint64_t step = 0; step < kSize / 20; ++step) pipeline.take();
  EXPECT_GT(checks, 0U);
  // The decoder reads anew what it gets to before any reader.
  EXPECT_LT(opens, 2 * kSize + 100);
}

TEST_F(SlowFolderTest, AnEmptyFileStaysEmptyWhenItIsChecked) {
  BatchRequest sound;
  BatchRequest empty;
  for (uint64_t i = 0; i < 420; ++i) {
    dir.write(name + std::to_string(i), i < 400 ? "an image" : "");
    (i < 400 ? sound : empty).indices.push_back(i);
  }
  const auto reads = std::make_shared<ReadAhead>(dataset().images(), size_t{1} << 30, nullptr);
  DecoderContext context(*reads->work());

  // Their buffers become the readers' spares.
  const auto first = reads->enqueue(sound);
  EXPECT_TRUE(test::eventually([&] { return opens == sound.size(); }));
  for (size_t row = 0; row < sound.size(); ++row) reads->fetch(*first, row, context);
  reads->retire(*first);

  reads->expect(empty, /*is_certain=*/false);
  EXPECT_TRUE(test::eventually([&] { return opens == sound.size() + empty.size(); }));
  const auto second = reads->enqueue(empty);
  EXPECT_TRUE(test::eventually([&] { return checks > 0; }));
  for (size_t row = 0; row < empty.size(); ++row) {
    reads->fetch(*second, row, context);
    EXPECT_EQ(as_text(context.bytes.view()), "");
  }
  reads->cancel();
  EXPECT_TRUE(reads->threads().wait(20s));
}

TEST_F(SlowFolderTest, WhatALeftPassWasCertainOfIsCheckedByTheNext) {
  write_all(1);
  const Dataset images = dataset();
  Walk walk(Schedule(kSize, schedule), {7}, position);
  const BatchRequest first = walk.request().value();
  const BatchRequest second = walk.request().value();
  {
    Pipeline left(images, {.threads = 1, .head_start = head_start});
    left.submit(first);
    left.take();
    left.expect(second, /*is_certain=*/true);
    ASSERT_TRUE(test::eventually([&] { return opens == first.size() + second.size(); }));
  }
  write_all(2);
  Pipeline next(images, {.threads = 1, .head_start = head_start});
  next.submit(second);
  EXPECT_EQ(next.take().images.shape.width, 2);
}

// One tar of such files, on storage that takes two milliseconds for a read.
class SlowTarTest : public CarryoverTest {
 protected:
  // Every width takes the same room, so that the tar's index stays the same.
  void write_tar(int width) const {
    std::string png(as_text(test::make_png({width, 1}, 0).view()));
    png.resize(400);
    std::filesystem::remove(dir.path("a.tar"));
    TarWriter tar(system_files().create(dir.path("a.tar")));
    for (uint64_t i = 0; i < kSize; ++i) tar.add(std::to_string(i) + ".png", as_bytes(png));
    tar.finish();
  }

  // Of a pass's batches, each of which must have one width.
  std::set<int> widths(const Dataset& images) {
    std::set<int> found;
    Pass pass(images, schedule, {7}, position, {.threads = 2, .head_start = head_start});
    while (const std::optional<Batch> batch = pass.next()) found.insert(batch->images.shape.width);
    return found;
  }

  test::TempDir dir;
  test::WatchedFiles files{[](std::string_view request, const std::string& path) {
    if (request == "read" && path.ends_with(".tar")) std::this_thread::sleep_for(2ms);
  }};
};

TEST_F(SlowTarTest, WhatWasReadEarlyOfARewrittenTarIsReadAgain) {
  for (const uint64_t block_size : {0, 5}) {
    schedule.block_size = block_size;
    position = std::make_shared<Position>();
    write_tar(1);
    const Dataset images =
        shelved(open_images({dir.path("a.tar")}, {.cache = dir.path("cache")}, files).store);
    const auto reads = std::make_shared<ReadAhead>(images.images(), size_t{1} << 30, nullptr);
    head_start->keep(reads);
    EXPECT_EQ(widths(images), std::set{1});
    // The early reads are done when their readers have ended.
    ASSERT_TRUE(reads->threads().wait(20s));
    ASSERT_GT(reads->rows_expected(), 0U);
    write_tar(2);
    EXPECT_EQ(widths(images), std::set{2});
  }
}

TEST_F(SlowFolderTest, ATraceHoldsNamesAsText) {
  name = "\"\n\x1b\xe2\x80\xa8";
  write_all(1);
  const auto meter = std::make_shared<WorkMeter>(
      std::make_shared<TraceFile>(dir.path("trace.json"), TraceFile::Mode::kReplace, "test"));
  expect_width(dataset(), 1, meter);
  meter->flush_trace();
  EXPECT_NE(dir.read("trace.json").find(R"(/\"\\x0a\\x1b\\xe2\\x80\\xa8)"), std::string::npos);
}

TEST(SlowPass, SharesAQuarterOfTheDescriptorsWithTheOtherLoaders) {
  rlimit usual = {};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit low = {64, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &low), 0);
  constexpr int kLoaders = 4;
  const auto store = std::make_shared<test::FakeStore>(400);
  const auto now = std::make_shared<std::atomic<int>>();
  store->before_read = [now](uint64_t) {
    // Each has its decoder and its assured readers, and may race for the last place.
    EXPECT_LE(++*now, 64 / 4 + kLoaders * (kAssuredReaders + 2));
    std::this_thread::sleep_for(2ms);
    --*now;
  };
  std::deque<Pass> passes;
  for (int i = 0; i < kLoaders; ++i) {
    passes.emplace_back(test::dataset_of(store), ScheduleOptions{.batch_size = 20}, Seed{1},
                        std::make_shared<Position>(), PipelineOptions{.threads = 1});
  }
  for (Pass& pass : passes) EXPECT_EQ(indices_delivered(pass).size(), 400U);
  ::setrlimit(RLIMIT_NOFILE, &usual);
}

TEST_F(CarryoverTest, FreesAllWhenItIsDropped) {
  auto store = slow_shelves(kSize);
  const std::weak_ptr<Shelves> watched = store;
  epoch(shelved(std::exchange(store, nullptr)), 0);
  EXPECT_FALSE(watched.expired());
  head_start.reset();
  EXPECT_TRUE(test::eventually([&] { return watched.expired(); }));
}

class RetryTest : public test::SampleFolder {
 protected:
  static constexpr Backoff kQuick = {
      .attempts = 5, .first_pause = 1us, .hasty_attempts = 2, .haste = std::chrono::hours(1)};

  // The error that a request gets, or 0.
  std::function<int(std::string_view request)> fault = [](std::string_view) { return 0; };
  std::atomic<int> opens = 0;
  std::atomic<int> attempts = 0;
  test::WatchedFiles faulty{[this](std::string_view request, const std::string& path) {
    ++attempts;
    if (request == "open") ++opens;
    if (const int error = fault(request)) throw IoError(error, "Cannot read " + path + ".");
  }};
  FileSystem* const files = &test::kept_for_good(with_retries(faulty, kQuick));
};

TEST_F(RetryTest, ListingPackingAndReadingGetPastPassingErrors) {
  pack("plain");
  for (const int error : {EIO, ESTALE, ETIMEDOUT}) {
    fault = [error](std::string_view request) {
      // By thread, so that no request is unlucky for ever.
      thread_local int count = 0;
      const bool reads =
          request == "open" || request == "read" || request == "list" || request == "status";
      return reads && ++count % 3 == 0 ? error : 0;
    };
    const ImageFolder folder = list_image_folder(dir.path("source"), {}, *files);
    const std::string name = "pack" + std::to_string(error);
    write_pack(folder.store, folder.labels, folder.classes, dir.path(name), options);
    const Pack packed = open_pack(dir.path(name), *files);
    for (uint64_t index = 0; index < 5; ++index) {
      EXPECT_EQ(bytes_of(*folder.store, index), bytes_of(*source().store, index));
      EXPECT_EQ(bytes_of(*packed.store, index),
                bytes_of(*open_pack(dir.path("plain")).store, index));
    }
  }
}

TEST_F(RetryTest, GivesUpWithThePathAndThenSooner) {
  fault = [](std::string_view) { return ENOENT; };
  EXPECT_THROW(files->open(dir.path("a")), IoError);
  EXPECT_EQ(attempts.exchange(0), 1);

  fault = [](std::string_view) { return EIO; };
  const std::string message = test::message_of<IoError>([&] { files->list(dir.path("a")); });
  EXPECT_TRUE(message.starts_with("Cannot read " + dir.path("a") + ". It failed 5 times"));
  EXPECT_EQ(attempts.exchange(0), 5);
  EXPECT_THROW(files->status(dir.path("a")), IoError);
  EXPECT_EQ(attempts.exchange(0), 2);
  EXPECT_THROW(files->create(dir.path("a")), IoError);
  EXPECT_EQ(attempts, 1);
}

TEST_F(RetryTest, ThreadsShareAShardThatIsOpenedAnew) {
  pack();
  const Pack packed = open_pack(dir.path("pack"), *files);
  const std::string expected = bytes_of(*packed.store, 0);
  for (int round = 0; round < 20; ++round) {
    // The descriptor that is open now is stale until another is opened.
    fault = [this, stale = opens.load()](std::string_view request) {
      return request == "read" && opens == stale ? ESTALE : 0;
    };
    const int before = opens;
    const ThreadGroup threads;
    for (int i = 0; i < 4; ++i) {
      threads.start("test", [&] { EXPECT_EQ(bytes_of(*packed.store, 0), expected); });
    }
    ASSERT_TRUE(threads.wait(20s));
    const int after = opens;
    EXPECT_GT(after, before);
    EXPECT_EQ(bytes_of(*packed.store, 0), expected);
    EXPECT_EQ(opens, after);
  }
}

TEST_F(RetryTest, NeverMixesTheBytesOfAFileAndOfItsReplacement) {
  dir.write("file", "old");
  const auto file = files->open(dir.path("file"));
  dir.write("file", "newer");
  fault = [](std::string_view request) { return request == "read" ? ESTALE : 0; };
  Bytes bytes(3);
  EXPECT_NE(test::message_of<IoError>([&] { file->read(0, bytes.span()); }).find("was replaced"),
            std::string::npos);
}

TEST_F(RetryTest, ALongReadGoesOnInPieces) {
  std::string content(1 << 20, ' ');
  for (size_t i = 0; i < content.size(); ++i) content[i] = static_cast<char>(mix64(i));
  dir.write("file", content);
  fault = [this](std::string_view) { return attempts % 3 == 1 ? 0 : EIO; };
  Bytes bytes(content.size() + 100);
  bytes.resize(files->open(dir.path("file"))->read(7, bytes.span()));
  EXPECT_TRUE(as_text(bytes.view()) == content.substr(7));
  EXPECT_GT(attempts, 10);
}

TEST_F(RetryTest, ARequestThatIsNotAnsweredIsNamedOnce) {
  std::atomic<bool> frozen = true;
  fault = [&](std::string_view) { return test::eventually([&] { return !frozen; }) ? 0 : ENOENT; };
  const ThreadGroup thread;
  thread.start("test", [&] { files->status(dir.path("a\nb")); });
  std::optional<std::string> warning;
  EXPECT_TRUE(test::eventually([&] { return (warning = new_stall_warning(5ms)).has_value(); }));
  EXPECT_NE(warning.value_or("").find(dir.path("a\\x0ab")), std::string::npos)
      << warning.value_or("");
  EXPECT_FALSE(new_stall_warning(5ms));
  EXPECT_EQ(longest_stall().value_or(Stall()).path, dir.path("a\nb"));
  frozen = false;
  ASSERT_TRUE(thread.wait(20s));
  EXPECT_FALSE(longest_stall());
}

}  // namespace
}  // namespace stoker

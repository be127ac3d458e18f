// What a pipeline counts, verdicts on a made-up clock, the advice for each set-up, and the bench.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <mutex>
#include <thread>

#include "loader/fake_store.h"
#include "stoker/dataset/folder/file_store.h"
#include "stoker/inspect/bench.h"
#include "stoker/loader/advice.h"
#include "stoker/loader/pass.h"
#include "storage/watched_files.h"
#include "support/temp_dir.h"
#include "support/test_images.h"

namespace stoker::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

// Files of 20 kB that take no time to decode, behind a latency and a link that they share.
class DistantFiles final : public HookedFiles, public std::enable_shared_from_this<DistantFiles> {
 public:
  static constexpr size_t kFileSize = 20'000;

  DistantFiles(Clock::duration latency, Clock::duration time_on_link)
      : HookedFiles([](std::string_view, const std::string&) {}),
        latency_(latency),
        time_on_link_(time_on_link) {
    const Bytes jpeg = make_jpeg({16, 16}, 1);
    std::string file(as_text(jpeg.view()));
    file.resize(kFileSize);
    dir_.write("a.jpg", file);
  }

  // A pipeline abandons a slow reader, so the store owns the files.
  std::shared_ptr<const FileStore> store(int size) {
    NameTable names;
    for (int i = 0; i < size; ++i) names.add("a.jpg");
    return {new FileStore(dir_.path(), std::move(names), *this),
            [self = shared_from_this()](const FileStore* store) { delete store; }};
  }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return std::make_unique<File>(*this, system_files().open(path));
  }

 private:
  struct File final : ReadableFile {
    File(DistantFiles& owner, std::unique_ptr<ReadableFile> near)
        : files(owner), file(std::move(near)) {}

    FileStamp stamp() const override { return file->stamp(); }
    FileStamp stamp_now() const override { return file->stamp_now(); }
    size_t read(uint64_t offset, std::span<uint8_t> out) const override {
      std::unique_lock lock(files.mutex_);
      files.free_at_ = std::max(files.free_at_, Clock::now()) +
                       files.time_on_link_ * static_cast<int64_t>(out.size()) / int64_t{kFileSize};
      const Clock::time_point done = files.free_at_ + files.latency_;
      lock.unlock();
      std::this_thread::sleep_until(done);
      return file->read(offset, out);
    }

    DistantFiles& files;
    std::unique_ptr<ReadableFile> file;
  };

  const TempDir dir_;
  const Clock::duration latency_;
  const Clock::duration time_on_link_;
  std::mutex mutex_;
  Clock::time_point free_at_;  // guarded by mutex_
};

void burn_cpu(std::chrono::nanoseconds time) {
  for (const auto end = ThreadTimes::now().cpu + time; ThreadTimes::now().cpu < end;) {
  }
}

// The counters of one epoch through a real pipeline.
WorkCounters work_of_epoch(const std::shared_ptr<const SampleStore>& store) {
  const auto meter = std::make_shared<WorkMeter>();
  const Dataset dataset(store, Labels::of_classes(std::vector<int64_t>(store->size())),
                        std::make_shared<Compose>());
  Pass pass(dataset, {.batch_size = 4}, Seed{1}, std::make_shared<Position>(),
            {.threads = 2, .meter = meter});
  while (pass.next()) continue;
  // A decoder hands in its counters after its last row.
  EXPECT_TRUE(
      eventually([&] { return meter->total().decoded == static_cast<double>(store->size()); }));
  return meter->total();
}

// These two check only lower bounds, which hold on a machine of any speed.
TEST(Stats, CountTheTimeThatAPipelineWaitsForStorage) {
  const auto files = std::make_shared<DistantFiles>(20ms, 0ms);
  const WorkCounters work = work_of_epoch(files->store(40));
  EXPECT_EQ(work.slow_reads, 40);
  EXPECT_EQ(work.slow_read_bytes, 40 * DistantFiles::kFileSize);
  EXPECT_EQ(work.decoded_bytes, 40 * DistantFiles::kFileSize);
  EXPECT_GE(work.slow_read_seconds, 40 * 0.015);
  EXPECT_GT(work.stall_seconds, 0);
}

TEST(Stats, CountTheTimeThatAPipelineDecodes) {
  const auto store = std::make_shared<FakeStore>(80, true);
  store->on_open = [](uint64_t, bool) { burn_cpu(3ms); };
  EXPECT_GE(work_of_epoch(store).decode_seconds, 80 * 0.0029);
}

// A loop on a made-up clock.
struct PlayedLoop {
  void pass(int batches, Clock::duration start, Clock::duration wait, Clock::duration step) {
    PassMeter meter(loop);
    for (int i = 0; i < batches; ++i) {
      const Clock::duration time = i == 0 ? start : wait;
      meter.deliver(now, time, now + time, 10);
      now += time + step + std::exchange(extra, {});
    }
  }
  Findings findings() const { return diagnose(loop->recent(), {}); }

  std::shared_ptr<LoopMeter> loop = std::make_shared<LoopMeter>(std::make_shared<WorkMeter>());
  Clock::time_point now;
  Clock::duration extra{};  // for the next step
};

// Plays an epoch of 100 batches, each of 10 reads at once, to the meters that a pipeline uses. Each
// read takes `latency` after its turn on a link that they share. One read went first, alone.
Findings findings_of_epoch(Clock::duration latency, Clock::duration time_on_link,
                           Clock::duration decoding, Clock::duration step = {},
                           Clock::duration outage = {}) {
  PlayedLoop run;
  WorkMeter& work = *run.loop->work();
  DecodeMeter decoder(work);
  const std::string file(DistantFiles::kFileSize, 'x');
  const auto read_at_once = [&](int count) {
    std::deque<ReadMeter> readers;
    for (int i = 0; i < count; ++i) readers.emplace_back(work, decoder.lane()).start();
    for (int i = 0; i < count; ++i) {
      readers[i].stop(latency + (i + 1) * time_on_link, file.size(), [] { return "a.jpg"; });
    }
    return latency + count * time_on_link;
  };
  read_at_once(1);
  PassMeter meter(run.loop);
  for (int batch = 0; batch < 100; ++batch) {
    const Clock::duration stall = read_at_once(10) + (batch == 50 ? outage : Clock::duration());
    const Clock::duration wait = stall + 10 * decoding;
    decoder.stall(stall);
    for (int row = 0; row < 10; ++row) decoder.count(as_bytes(file));
    decoder.finish(run.now, run.now + wait);
    meter.deliver(run.now, wait, run.now + wait, 10);
    run.now += wait + step;
  }
  return run.findings();
}

TEST(Stats, BlameLatencyWhereReadsAreAsQuickTogetherAsAlone) {
  const Findings found = findings_of_epoch(500ms, 0ms, 1ms);
  EXPECT_EQ(found.limit, Limit::kStorageLatency);
  EXPECT_NEAR(found.seconds_per_read, 0.5, 1e-9);
  EXPECT_EQ(found.bytes_per_sample, DistantFiles::kFileSize);
}

TEST(Stats, BlameBandwidthWhereReadsQueue) {
  const Findings found = findings_of_epoch(0ms, 30ms, 0ms);
  EXPECT_EQ(found.limit, Limit::kStorageBandwidth);
  EXPECT_NEAR(found.link_bytes_per_second * 0.03 / DistantFiles::kFileSize, 1, 0.01);
}

TEST(Stats, BlameDecodingOrElseTheModel) {
  const Findings found = findings_of_epoch(0ms, 0ms, 3ms);
  EXPECT_EQ(found.limit, Limit::kDecoding);
  EXPECT_NEAR(found.decode_seconds_per_sample, 0.003, 1e-9);
  EXPECT_EQ(found.samples, 1000);
  EXPECT_EQ(findings_of_epoch(0ms, 0ms, 3ms, 60s).limit, Limit::kModel);
}

TEST(Stats, DoNotTakeOneOutageForLatency) {
  const Findings found = findings_of_epoch(1ms, 0ms, 0ms, 50ms, 40s);
  EXPECT_EQ(found.limit, Limit::kModel);
  EXPECT_NEAR(found.pause_seconds, 40, 0.01);
  EXPECT_EQ(findings_of_epoch(1ms, 0ms, 3ms, 0ms, 40s).limit, Limit::kDecoding);
  EXPECT_EQ(findings_of_epoch(100ms, 0ms, 1ms, 0ms, 40s).limit, Limit::kStorageLatency);
}

TEST(Stats, LeaveOutStartUpAndTheTimeBetweenPasses) {
  PlayedLoop run;
  EXPECT_EQ(run.findings().limit, Limit::kUnknown);
  run.extra = 200ms;
  for (int epoch = 0; epoch < 3; ++epoch) {
    run.pass(5, 20s, 30ms, 10ms);
    run.now += 1h;
  }
  EXPECT_NEAR(run.findings().waited, 0.75, 1e-9);
  EXPECT_NEAR(run.findings().samples_per_second, 250, 1e-6);
  EXPECT_NEAR(run.findings().seconds_per_restart, 20, 1e-9);
}

TEST(Stats, DescribeTheLatestPassThatIsLongEnough) {
  PlayedLoop run;
  run.pass(100, 0s, 90ms, 10ms);
  run.pass(3, 0s, 0s, 10ms);
  EXPECT_GT(run.findings().waited, 0.8);
  run.pass(100, 0s, 0s, 10ms);
  EXPECT_EQ(run.findings().limit, Limit::kModel);
  EXPECT_EQ(run.findings().waited, 0);
}

TEST(Stats, CallOnlyALongRunWithAModelStarved) {
  const auto starves = [](int passes, Clock::duration wait, Clock::duration step) {
    PlayedLoop run;
    for (int i = 0; i < passes; ++i) run.pass(20, 0s, wait, step);
    return is_starved(run.loop->recent());
  };
  EXPECT_TRUE(starves(10, 50ms, 50ms));
  EXPECT_FALSE(starves(2, 50ms, 50ms));
  EXPECT_FALSE(starves(10, 100ms, 50us));
  EXPECT_FALSE(starves(10, 10ms, 90ms));
}

TEST(Stats, DoNotTakeAQueueToOpenFilesForAThinLink) {
  PlayedLoop run;
  run.pass(100, 0s, 90ms, 10ms);
  Counters counters = run.loop->recent();
  WorkCounters& work = counters.work;
  work.stall_seconds = 10;
  work.slow_reads = 1000;
  work.slow_read_bytes = 1e8;
  work.slow_read_seconds = 20;
  work.lone_reads = 1;
  work.lone_logarithms = std::log(0.02);
  EXPECT_EQ(diagnose(counters, {}).limit, Limit::kStorageLatency);
  work.slow_read_seconds = 400;
  EXPECT_EQ(diagnose(counters, {}).limit, Limit::kStorageBandwidth);
  work.open_seconds = 340;
  EXPECT_EQ(diagnose(counters, {}).limit, Limit::kStorageLatency);
}

// A million photographs on NFS, for a model that could take 2,000 a second.
class Advice : public testing::Test {
 protected:
  Advice() {
    found.waited = 0.8;
    found.samples_per_second = 400;
    found.model_samples_per_second = 2000;
    found.bytes_per_sample = 300e3;
    found.jpeg_share = 1;
    found.decoder_cpu_share = 1;
    found.decode_seconds_per_sample = 0.0199;
  }

  std::string next(Limit limit) {
    found.limit = limit;
    return next_step(found, setup);
  }
  void use_tiles() {
    setup.data = Setup::Data::kPack;
    found.jpeg_share = 0;
    found.tile_share = 1;
  }

  Findings found;
  stoker::Setup setup = {.path = "/nfs/my train",
                         .file_system = "nfs4",
                         .samples = 1'000'000,
                         .image_side = 224,
                         .cpus = 8,
                         .threads = 8};
};

TEST_F(Advice, IsOneSentenceWithFigures) {
  found.limit = Limit::kStorageLatency;
  found.seconds_per_read = 0.016;
  found.reads_at_once = 6.4;
  EXPECT_EQ(summary_of(found, setup),
            "The trainer waited for data 80% of the time, at 400 samples a second, because storage "
            "latency is the limit (16 ms for each file on nfs4, with about 6 at once): pack the "
            "images with `stoker pack "
            "'/nfs/my train' PACK` and load stoker.Shards(PACK) with shuffle=\"blocks\", which "
            "reads many in one request, or give the dataset a cache= on a local disk (about 390 GB "
            "for all of it).");
}

TEST_F(Advice, NamesTheLoadersArgumentsForADatasetWithoutCacheArguments) {
  setup.takes_cache_arguments = false;
  EXPECT_THAT(next(Limit::kStorageLatency), HasSubstr("or give the loader a cache= on a"));
  setup.has_cache = setup.cache_is_full = true;
  EXPECT_THAT(next(Limit::kStorageLatency), HasSubstr("or raise the loader's cache_size from"));
}

TEST_F(Advice, NeverRepeatsWhatIsDoneAlready) {
  use_tiles();
  EXPECT_THAT(next(Limit::kStorageLatency), testing::StartsWith("pass shuffle=\"blocks\""));
  setup.in_blocks = true;
  EXPECT_THAT(next(Limit::kStorageLatency), testing::StartsWith("raise block_size"));
  EXPECT_THAT(next(Limit::kDecoding), HasSubstr("--short-side 320"));
  found.bytes_per_sample = 40e3;
  EXPECT_THAT(next(Limit::kDecoding), testing::StartsWith("give this process about 44 CPUs"));
  setup.threads = 2;
  EXPECT_EQ(next(Limit::kDecoding), "raise threads from 2 to 8");
}

TEST_F(Advice, KeepsTilesOffAThinLink) {
  EXPECT_THAT(next(Limit::kDecoding), HasSubstr("as tiles"));
  EXPECT_THAT(next(Limit::kDecoding), HasSubstr("if nfs4 gives 624 MB/s"));
  found.link_bytes_per_second = 390e6;
  EXPECT_THAT(next(Limit::kDecoding), HasSubstr("2.5 times as fast and then fills the link's 390"));
  found.link_bytes_per_second = 130e6;
  for (const Limit limit : {Limit::kStorageBandwidth, Limit::kDecoding}) {
    EXPECT_THAT(next(limit), Not(HasSubstr("as tiles")));
    EXPECT_THAT(next(limit), HasSubstr("--short-side 320` (lossy"));
    EXPECT_THAT(next(limit), HasSubstr("cache="));
  }
  use_tiles();
  EXPECT_THAT(next(Limit::kStorageBandwidth), HasSubstr("pack with --keep-original"));
  setup.shrunk_to = 320;
  EXPECT_THAT(next(Limit::kStorageBandwidth), Not(HasSubstr("--keep-original")));
  EXPECT_THAT(next(Limit::kStorageBandwidth), Not(HasSubstr("--short-side")));
}

TEST_F(Advice, FollowsTheCache) {
  setup.has_cache = true;
  for (const Limit limit : {Limit::kStorageLatency, Limit::kStorageBandwidth, Limit::kDecoding}) {
    setup.cache_budget = 500e9;
    setup.cache_is_full = false;
    EXPECT_THAT(next(limit), testing::StartsWith("let the cache fill"));
    setup.cache_budget = 100e9;
    EXPECT_THAT(next(limit), HasSubstr("from 100 GB to about 390 GB, since the cache cannot hold"));
    setup.cache_is_full = true;
    EXPECT_THAT(next(limit), HasSubstr("the cache is full"));
    setup.cache_budget = 500e9;  // enough, but for other datasets or a full disk
    EXPECT_THAT(next(limit), HasSubstr("make room for about 390 GB"));
  }
  found.cache_hit_share = 1;
  EXPECT_THAT(next(Limit::kDecoding), HasSubstr("CPUs"));
  EXPECT_THAT(next(Limit::kStorageBandwidth), HasSubstr("faster disk"));
}

TEST_F(Advice, AsksForWorkersWhileTheyCanHelp) {
  setup.python_step = "Blur";
  found.python_seconds_per_sample = 0.002;
  EXPECT_EQ(next(Limit::kPython), "set num_workers=5");
  setup.workers = 8;
  found.python_seconds_per_sample = 0.0199;
  EXPECT_THAT(next(Limit::kPython), testing::StartsWith("more workers will not help on 8 CPUs"));
  found.python = Findings::Python::kAsleep;
  EXPECT_EQ(next(Limit::kPython), "raise num_workers from 8 to 44");
  found.seconds_per_restart = 3;
  found.restart_share = 0.3;
  EXPECT_THAT(next(Limit::kModel), HasSubstr("persistent_workers=True"));
}

inspect::BenchMeasurements bench_of(DistantFiles& files, std::chrono::nanoseconds time) {
  return inspect::bench({.store = files.store(1000), .samples = 1000, .place = "there"},
                        {.threads = 1, .image_side = 8, .time = time, .patience = 1h}, files);
}

TEST(Bench, TellsAThinLinkFromALongLatency) {
  const auto thin = std::make_shared<DistantFiles>(0ms, 60ms);
  const inspect::BenchMeasurements measured = bench_of(*thin, 300ms);
  EXPECT_EQ(diagnose(measured).limit, Limit::kStorageBandwidth);
  EXPECT_LE(measured.read_samples_per_second, 1 / 0.06);
  EXPECT_FALSE(measured.from_memory);

  inspect::BenchMeasurements far = measured;
  far.saturated = false;
  EXPECT_EQ(diagnose(far).limit, Limit::kStorageLatency);
  inspect::BenchMeasurements seeking = measured;
  seeking.transfer_per_sample = 0.001;
  EXPECT_EQ(diagnose(seeking).limit, Limit::kStorageLatency);
}

TEST(Bench, GivesUpOnDeadStorage) {
  const auto dead = std::make_shared<std::atomic<bool>>(true);
  const WatchedFiles files([dead](std::string_view, const std::string&) {
    while (*dead) std::this_thread::sleep_for(10ms);
  });
  const inspect::BenchOptions options = {.time = 10ms, .patience = 50ms};
  EXPECT_THAT(message_of<IoError>([&] { inspect::probe_for_bench("/nowhere", options, files); }),
              HasSubstr("/nowhere gave no answer"));
  const inspect::DatasetProbe probe = {
      .store = std::make_shared<const FileStore>("/nowhere", NameTable({"a\0", 2}), files),
      .place = "/nowhere"};
  EXPECT_THAT(message_of<IoError>([&] { inspect::bench(probe, options, files); }),
              HasSubstr("/nowhere gave no answer"));
  *dead = false;
}

// The first read gives 65 MiB. Were all so large, the deepest reads would take gigabytes.
class HugeAtFirst final : public SampleStore {
 public:
  uint64_t size() const override { return 100; }
  std::string relative_path(uint64_t index) const override { return name(index); }
  std::string name(uint64_t index) const override { return std::to_string(index); }
  bool reads_are_cheap() const override { return true; }

  void read(uint64_t /*index*/, Bytes& out) const override {
    std::string file(as_text(jpeg_.view()));
    if (!was_read_.exchange(true)) file.resize(size_t{65} << 20);
    out = Bytes(as_bytes(file));
  }

 private:
  const Bytes jpeg_ = make_jpeg({16, 16}, 1);
  mutable std::atomic<bool> was_read_ = false;
};

TEST(Bench, DecodesAnImageThatIsLargerThanAllItWouldHold) {
  const inspect::DatasetProbe probe = {.store = std::make_shared<const HugeAtFirst>(),
                                       .place = "there"};
  const inspect::BenchMeasurements measured = inspect::bench(
      probe, {.threads = 1, .image_side = 8, .time = 10ms, .patience = 1h}, system_files());
  EXPECT_GT(measured.decoded_samples_per_second, 0);
  EXPECT_EQ(measured.problem, "");
}

TEST(Bench, StopsLookingAtAFolderWhenTimeIsUp) {
  const TempDir dir;
  for (const char* name : {"a/1.jpg", "a/2.JPG", "b/1.png", "b/._1.png", "c/d/1.jpg", "c/x.txt"}) {
    dir.write(name);
  }
  const inspect::DatasetProbe whole = inspect::probe_dataset(dir.path(), 1h, system_files());
  EXPECT_EQ(whole.store->size(), 4U);
  EXPECT_EQ(whole.samples, 4U);
  const inspect::DatasetProbe part = inspect::probe_dataset(dir.path(), 0s, system_files());
  EXPECT_EQ(part.store->size(), 1U);
  EXPECT_GT(part.samples, 1U);
}

}  // namespace
}  // namespace stoker::test

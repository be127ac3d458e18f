#include "stoker/inspect/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "stoker/dataset/folder/file_store.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/loader/order/order.h"
#include "stoker/loader/pipeline/pipeline.h"
#include "stoker/loader/read/read_policy.h"
#include "stoker/os/cpu_count.h"
#include "stoker/os/thread.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/text/humanize.h"
#include "stoker/text/text.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"

namespace stoker::inspect {
namespace {

constexpr size_t kMostHeldImages = 256;
constexpr size_t kMostHeldBytes = size_t{64} << 20;
constexpr int kBatchSize = 16;

[[noreturn]] void give_up(const std::string& place, Clock::duration patience) {
  throw IoError(ETIMEDOUT,
                fmt::format("{} gave no answer for {}. Check that its server is up and mounted.",
                            printable(place), about_seconds(seconds_of(patience))));
}

double quartile(std::vector<double> values, size_t which) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return values[values.size() * which / 4];
}

struct HeldImage {
  uint64_t index;
  Bytes bytes;
};

// Images that were read already, over and over.
class HeldStore final : public SampleStore {
 public:
  HeldStore(std::shared_ptr<const SampleStore> source, std::vector<HeldImage> images)
      : source_(std::move(source)), images_(std::move(images)) {}

  uint64_t size() const override { return images_.size(); }
  std::string relative_path(uint64_t index) const override { return name(index); }
  std::string name(uint64_t index) const override { return source_->name(images_[index].index); }
  void read(uint64_t index, Bytes& out) const override {
    out.reset(0);
    out.append(images_[index].bytes.view());
  }
  bool reads_are_cheap() const override { return true; }
  Content content(uint64_t index, ByteView stored) const override {
    return source_->content(images_[index].index, stored);
  }

 private:
  std::shared_ptr<const SampleStore> source_;
  std::vector<HeldImage> images_;
};

// What the reading threads share. They take the samples in a shuffled order, each once if there are
// enough, so that no cache on the way has seen them.
class Reader {
 public:
  Reader(std::shared_ptr<const SampleStore> store, ReadOnlyFileSystem& files)
      : store_(std::move(store)),
        files_(files),
        order_(store_->size(), true,
               Seed{static_cast<uint64_t>(Clock::now().time_since_epoch().count())}, 0) {}

  // read() and time_requests() each handle one sample, and throw nothing.
  void read() {
    attempt([&](uint64_t index) {
      thread_local Bytes bytes;
      const Clock::time_point started = Clock::now();
      store_->read(index, bytes);
      const std::lock_guard lock(mutex);
      read_seconds += seconds_of(Clock::now() - started);
      requests += std::exchange(requests_of_thread(), {});
      ++samples_read;
      bytes_read += static_cast<double>(bytes.size());
      const bool has_room = held.size() < kMostHeldImages && bytes_read <= kMostHeldBytes;
      if (has_room || held.empty()) held.push_back({index, Bytes(bytes.view())});
    });
  }

  void time_requests() {
    attempt([&](uint64_t index) {
      const ThreadTimes started = ThreadTimes::now();
      const std::optional<Extent> extent = store_->extent(index);
      const auto* folder = dynamic_cast<const FileStore*>(store_.get());
      if (!extent && folder == nullptr) return;
      const auto file = extent ? nullptr : files_.open(folder->path(index));
      const double opening = seconds_of(Clock::now() - started.wall);
      const uint64_t length = extent ? extent->size : file->size();
      if (length > kMaxFieldBytes) return;  // read() refuses it by name.
      Bytes bytes(std::max<uint64_t>(length, 1));
      const auto time = [&](size_t size) {
        const Clock::time_point before = Clock::now();
        const std::span<uint8_t> out = bytes.span().first(size);
        extent ? extent->files->read_span(extent->shard, extent->offset, out) : file->read(0, out);
        return seconds_of(Clock::now() - before);
      };
      // Only the first has to seek.
      const double first = time(1);
      const double again = time(1);
      const double whole = time(bytes.size());
      const bool slept = ThreadTimes::now().blocked_since(started) > std::chrono::microseconds(20);

      const std::lock_guard lock(mutex);
      openings.push_back(opening);
      firsts.push_back(first);
      agains.push_back(again);
      wholes.push_back(whole);
      sleeps += slept ? 1 : 0;
    });
  }

  void note(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex);
    if (!error) error = failure;
  }

  std::atomic<uint64_t> attempts_ended = 0;
  std::mutex mutex;
  // All guarded by mutex.
  double samples_read = 0;
  double bytes_read = 0;
  double read_seconds = 0;
  RequestCounts requests;
  std::vector<HeldImage> held;
  std::vector<double> openings, firsts, agains, wholes;
  size_t sleeps = 0;
  std::exception_ptr error;

 private:
  void attempt(const std::function<void(uint64_t)>& work) {
    try {
      work(order_.index_at(next_++ % store_->size()));
    } catch (...) {
      note(std::current_exception());
    }
    ++attempts_ended;
  }

  const std::shared_ptr<const SampleStore> store_;
  ReadOnlyFileSystem& files_;
  const EpochOrder order_;
  std::atomic<uint64_t> next_ = 0;
};

class Bench {
 public:
  Bench(const DatasetProbe& probe, const BenchOptions& options, ReadOnlyFileSystem& files)
      : probe_(probe), options_(options), reader_(std::make_shared<Reader>(probe.store, files)) {}

  BenchMeasurements run() {
    measured_.threads = options_.threads > 0 ? options_.threads : rank_cpus();
    options_.on_progress("Measuring the latency of storage");
    measure_latency();
    options_.on_progress("Measuring the bandwidth of storage");
    measure_bandwidth();
    options_.on_progress("Measuring decoding");
    measure_decoding();
    options_.on_progress("Measuring both together");
    measured_.together_samples_per_second = load(probe_.store, std::make_shared<WorkMeter>());
    try {
      if (reader_->error) std::rethrow_exception(reader_->error);
    } catch (const Error& error) {
      measured_.problem = problem_of(error);
    }
    return measured_;
  }

 private:
  struct Repetition {
    int threads;
    double seconds;  // until they had finished
  };

  // Repeats `work` for `time`, on as many of the `wanted` threads as the system has to spare.
  Repetition repeat(void (Reader::*work)(), int wanted, Clock::duration time) const {
    const Clock::time_point started = Clock::now();
    const ThreadGroup group;
    const int threads =
        group.start_up_to(wanted, "stoker-bench", [reader = reader_, work, end = started + time] {
          do {
            (*reader.*work)();
          } while (Clock::now() < end);
        });
    for (uint64_t ended = reader_->attempts_ended; !group.wait(options_.patience);) {
      if (std::exchange(ended, reader_->attempts_ended.load()) == reader_->attempts_ended) {
        give_up(probe_.place, options_.patience);
      }
    }
    return {threads, seconds_of(Clock::now() - started)};
  }

  void measure_latency() {
    repeat(&Reader::time_requests, 1, options_.time);
    const Reader& seen = *reader_;
    measured_.seconds_per_request = quartile(seen.firsts, 2);
    // The quicker reads are those that other work on this machine did not delay.
    measured_.transfer_per_sample =
        std::max(0.0, quartile(seen.wholes, 1) - quartile(seen.agains, 1));
    measured_.seconds_per_sample =
        quartile(seen.openings, 2) + measured_.seconds_per_request +
        std::max(0.0, quartile(seen.wholes, 2) - quartile(seen.agains, 2));
    measured_.from_memory = 2 * seen.sleeps < seen.firsts.size();
  }

  // By steps, since a full depth of reads would take a thin link minutes to clear.
  void measure_bandwidth() {
    const int deepest = affordable_threads(kMostReaders);
    for (int depth = 1; !measured_.saturated; depth = std::min(4 * depth, deepest)) {
      const double before = reader_->samples_read;
      const auto [readers, seconds] =
          repeat(&Reader::read, depth, options_.time / (depth == 1 ? 6 : 3));
      const double rate = (reader_->samples_read - before) / seconds;
      const double gain = ratio(rate, measured_.read_samples_per_second);
      measured_.saturated =
          readers == depth && gain > 0 && gain < 1 + 0.1 * depth / measured_.reads_at_once;
      if (rate > measured_.read_samples_per_second) {
        measured_.read_samples_per_second = rate;
        measured_.reads_at_once = readers;
      }
      if (depth == deepest || readers < depth) break;
    }
    measured_.bytes_per_sample = ratio(reader_->bytes_read, reader_->samples_read);
    if (is_throttled(reader_->requests, reader_->read_seconds)) {
      measured_.throttled_share = ratio(reader_->requests.throttled, reader_->requests.sent);
    }
  }

  void measure_decoding() {
    const Dataset whole = dataset_of(probe_.store);
    std::vector<HeldImage> sound;
    const Clock::time_point end = Clock::now() + options_.time / 2;
    for (HeldImage& image : reader_->held) {
      if (!sound.empty() && Clock::now() > end) break;
      try {
        whole.decode(image.index, image.bytes.view(), Key(0), Sample::of);
        sound.push_back(std::move(image));
      } catch (const DataError&) {
        reader_->note(std::current_exception());
      }
    }
    if (sound.empty()) {
      ensure(reader_->error != nullptr, "no sample was read, and none failed");
      std::rethrow_exception(reader_->error);
    }

    const auto meter = std::make_shared<WorkMeter>();
    measured_.decoded_samples_per_second =
        load(std::make_shared<const HeldStore>(probe_.store, std::move(sound)), meter);
    const WorkCounters work = meter->total();
    const double seen = work.seen_jpeg + work.seen_tiles + work.seen_other;
    measured_.decoder_cpu_share =
        std::min(1.0, ratio(work.decode_cpu_seconds, work.decode_seconds));
    measured_.jpeg_share = ratio(work.seen_jpeg, seen);
    measured_.tile_share = ratio(work.seen_tiles, seen);
  }

  // With the usual recipe for training on photographs.
  Dataset dataset_of(const std::shared_ptr<const SampleStore>& store) const {
    const Steps steps = {
        std::make_shared<RandomResizedCrop>(Size{options_.image_side, options_.image_side}),
        std::make_shared<RandomHorizontalFlip>(), std::make_shared<ToTensor>(),
        std::make_shared<Normalize>(std::vector{0.5}, std::vector{0.25})};
    Bytes labels(store->size());
    std::ranges::fill(labels.span(), 0);
    return {store, Labels(DType::kUint8, {}, std::move(labels)), std::make_shared<Compose>(steps)};
  }

  // Samples a second through a loader's pipeline, once that has got going.
  double load(const std::shared_ptr<const SampleStore>& store,
              const std::shared_ptr<WorkMeter>& meter) {
    Pipeline pipeline(dataset_of(store), {.threads = measured_.threads, .meter = meter});
    measured_.threads = pipeline.decoders();
    const EpochOrder order(store->size(), true, Seed{1}, 0);
    const int rows =
        std::clamp(static_cast<int>(measured_.read_samples_per_second / 10), 1, kBatchSize);
    uint64_t position = 0;
    // When each batch came.
    std::vector<Clock::time_point> times = {Clock::now()};
    while (times.size() < 4 || times.back() - times[1] < options_.time) {
      while (pipeline.wants_more()) {
        BatchRequest request;
        for (int row = 0; row < rows; ++row, ++position) {
          request.indices.push_back(order.index_at(position % store->size()));
          request.keys.push_back(order.key_at(position));
        }
        pipeline.submit(std::move(request));
      }
      if (!pipeline.wait(options_.patience)) give_up(probe_.place, options_.patience);
      try {
        pipeline.take();
      } catch (const Error&) {
        reader_->note(std::current_exception());
      }
      times.push_back(Clock::now());
    }
    const size_t first = times.size() / 4;
    return ratio(static_cast<double>((times.size() - 1 - first) * rows),
                 seconds_of(times.back() - times[first]));
  }

  const DatasetProbe& probe_;
  const BenchOptions& options_;
  const std::shared_ptr<Reader> reader_;  // Its threads have ended wherever this class looks at it.
  BenchMeasurements measured_;
};

}  // namespace

DatasetProbe probe_for_bench(const std::string& path, const BenchOptions& options,
                             FileSystem& files) {
  options.on_progress("Looking for images");
  const auto outcome = std::make_shared<std::pair<DatasetProbe, std::exception_ptr>>();
  const ThreadGroup thread;
  thread.start("stoker-open", [outcome, path, limit = options.time, &files] {
    try {
      outcome->first = probe_dataset(path, limit, files);
    } catch (...) {
      outcome->second = std::current_exception();
    }
  });
  // A large pack's index is a long read.
  const Clock::duration patience = 2 * options.patience;
  if (!thread.wait(patience)) give_up(path, patience);
  if (outcome->second) std::rethrow_exception(outcome->second);
  return outcome->first;
}

BenchMeasurements bench(const DatasetProbe& probe, const BenchOptions& options, FileSystem& files) {
  return Bench(probe, options, files).run();
}

Findings diagnose(const BenchMeasurements& measured) {
  Findings found;
  found.samples_per_second = measured.together_samples_per_second;
  found.seconds_per_read = measured.seconds_per_sample;
  found.bytes_per_sample = measured.bytes_per_sample;
  found.read_bytes_per_second = measured.read_samples_per_second * measured.bytes_per_sample;
  found.decode_seconds_per_sample = ratio(measured.threads, measured.decoded_samples_per_second);
  found.decoder_cpu_share = measured.decoder_cpu_share;
  found.jpeg_share = measured.jpeg_share;
  found.tile_share = measured.tile_share;

  // A disk that seeks is saturated too, but spends little of its time on the bytes.
  const bool link_is_full = measured.saturated && !measured.from_memory &&
                            measured.transfer_per_sample * measured.read_samples_per_second >= 0.3;
  if (link_is_full) found.link_bytes_per_second = found.read_bytes_per_second;
  if (measured.from_memory ||
      measured.decoded_samples_per_second <= measured.read_samples_per_second) {
    found.limit = Limit::kDecoding;
  } else if (measured.throttled_share > 0) {
    found.limit = Limit::kStorageThrottling;
    found.throttled_share = measured.throttled_share;
  } else {
    found.limit = link_is_full ? Limit::kStorageBandwidth : Limit::kStorageLatency;
  }
  return found;
}

}  // namespace stoker::inspect

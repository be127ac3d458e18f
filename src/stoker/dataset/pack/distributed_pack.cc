#include "stoker/dataset/pack/distributed_pack.h"

#include <algorithm>
#include <deque>
#include <map>
#include <thread>
#include <utility>

#include "stoker/base/clock.h"
#include "stoker/base/hash.h"
#include "stoker/dataset/pack/pack_encoder.h"
#include "stoker/dataset/pack/shard_writer.h"
#include "stoker/os/cpu_count.h"
#include "stoker/storage/read_allowance.h"

namespace stoker {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);
// The next shard is begun this many samples before the last one ends, so that no thread idles.
constexpr uint64_t kOverlap = 512;
constexpr size_t kMostClaims = 16;

int threads_for(const PackOptions& options) {
  if (options.threads > 0) return options.threads;
  return options.share.is_split() ? rank_cpus() : process_cpus();
}

int at_most(int threads, uint64_t samples) {
  return static_cast<int>(std::min<uint64_t>(threads, samples));
}

class DistributedPack {
 public:
  DistributedPack(std::shared_ptr<const PackSource> source, const Labels& labels,
                  const PackOptions& options, PackFolder& folder, PackReport& report)
      : labels_(labels),
        fields_(source->fields()),
        options_(options),
        folder_(folder),
        report_(report),
        receipts_(divide_up(labels.size(), options.shard_samples)),
        encoder_(encoder_for(std::move(source), options)) {}

  std::optional<std::vector<PackReceipt>> run() {
    note_earlier_receipts();
    const auto rank = static_cast<uint64_t>(options_.share.rank);
    const auto ranks = static_cast<uint64_t>(options_.share.world_size);
    for (uint64_t shard = rank; shard < receipts_.size(); shard += ranks) {
      while (awaited_ >= kOverlap || tasks_.size() >= kMostClaims) take_sample();
      if (is_overtaken()) return std::nullopt;
      attend(shard, /*insists=*/false);
    }
    drain();

    while (report_.shards < receipts_.size()) {
      const uint64_t before = report_.shards;
      // Their owners go forwards, and each rank starts at another place.
      for (uint64_t step = 0; step < receipts_.size(); ++step) {
        const uint64_t shard = receipts_.size() - 1 - (step + rank) % receipts_.size();
        if (has(shard)) continue;
        if (is_overtaken()) return std::nullopt;
        attend(shard, Clock::now() - last_finish_ > options_.patience + 3 * longest_shard_);
        drain();
        show_progress();
      }
      if (report_.shards == before) std::this_thread::sleep_for(kPollInterval);
    }
    return std::move(receipts_);
  }

 private:
  // A shard whose samples the encoder is working on.
  struct Task {
    uint64_t shard;
    std::unique_ptr<FileLock> claim;
    std::optional<PackReceipt> earlier;  // if set, only the stamps are taken, to compare
    uint64_t left;
    Hasher stamps = {};
    std::optional<ShardWriter> writer = {};
  };

  bool has(uint64_t shard) const { return !receipts_[shard].entries.empty(); }
  bool is_overtaken() const { return options_.share.is_split() && folder_.is_whole(); }
  uint64_t first_of(uint64_t shard) const { return shard * options_.shard_samples; }
  uint64_t size_of(uint64_t shard) const {
    return std::min(options_.shard_samples, labels_.size() - first_of(shard));
  }

  // A receipt that is written later comes from a rank that has just seen the sources.
  void note_earlier_receipts() {
    if (!options_.share.is_split()) return;
    for (const uint64_t shard : folder_.finished_shards()) {
      if (const auto receipt = folder_.read_receipt(shard)) earlier_[shard] = receipt->signature;
      show_progress();
    }
  }

  bool is_fresh(uint64_t shard, const PackReceipt& receipt) const {
    const auto earlier = earlier_.find(shard);
    return options_.share.is_split() &&
           (earlier == earlier_.end() || earlier->second != receipt.signature);
  }

  // Accepts the shard, or begins work on it, unless another rank has claimed it.
  void attend(uint64_t shard, bool insists) {
    std::unique_ptr<FileLock> claim = folder_.try_claim(shard);
    std::optional<PackReceipt> receipt = folder_.read_receipt(shard);
    if (receipt && receipt->counters.samples != size_of(shard)) receipt.reset();
    if (receipt && is_fresh(shard, *receipt)) {
      report_.add(receipt->counters);
      accept(shard, std::move(*receipt));
    } else if (claim || insists) {
      // What stopped the last run may have been mended in a way that no stamp shows.
      if (receipt &&
          (options_.keep_bad ? receipt->counters.unreadable : receipt->counters.bad_files) > 0) {
        drop(shard, *receipt);
        receipt.reset();
      }
      begin(shard, std::move(claim), std::move(receipt));
    }
  }

  void begin(uint64_t shard, std::unique_ptr<FileLock> claim, std::optional<PackReceipt> earlier) {
    encoder_.request(first_of(shard), size_of(shard), earlier.has_value());
    awaited_ += size_of(shard);
    tasks_.push_back({shard, std::move(claim), std::move(earlier), size_of(shard)});
  }

  // Another rank may have accepted it, if that one sees another copy of the source.
  void drop(uint64_t shard, const PackReceipt& receipt) {
    if (!options_.share.is_split()) folder_.remove_shard(shard, receipt.shard);
  }

  void drain() {
    while (!tasks_.empty()) take_sample();
  }

  void take_sample() {
    if (const std::optional<EncodedSample> sample = encoder_.next(kPollInterval)) {
      Task& task = tasks_.front();
      task.stamps.add(sample->stamp);
      if (!task.earlier) write(task, *sample);
      --awaited_;
      if (--task.left == 0) {
        task.earlier ? finish_check(task, *task.earlier) : finish_writing(task);
        tasks_.pop_front();
      }
    }
    show_progress();
  }

  void write(Task& task, const EncodedSample& sample) {
    if (!task.writer) {
      task.writer.emplace(folder_.create_draft(), labels_, fields_, first_of(task.shard));
      shard_began_ = Clock::now();
    }
    report_.add(task.writer->add(sample));
    ++report_.packed_here;
    const PackMember& member = sample.most_changed();
    if (member.conversion == Conversion::kMarked) tell(member.problem);
  }

  void finish_writing(Task& task) {
    PackReceipt receipt = task.writer.value().finish();
    receipt.signature = folder_.signature();
    receipt.stamps = task.stamps.finish();
    folder_.keep_draft_as(task.shard, receipt.shard);
    folder_.write_receipt(task.shard, receipt);
    longest_shard_ = std::max(longest_shard_, Clock::now() - shard_began_);
    accept(task.shard, std::move(receipt));
  }

  void finish_check(Task& task, PackReceipt& receipt) {
    if (task.stamps.finish() != receipt.stamps) {
      ++report_.outdated_shards;
      drop(task.shard, receipt);
      begin(task.shard, std::move(task.claim), std::nullopt);
      return;
    }
    receipt.signature = folder_.signature();
    if (options_.share.is_split()) folder_.write_receipt(task.shard, receipt);
    for (const std::string& problem : receipt.problems) tell(problem);
    report_.add(receipt.counters);
    report_.resumed += receipt.counters.samples;
    accept(task.shard, std::move(receipt));
  }

  void accept(uint64_t shard, PackReceipt receipt) {
    receipts_[shard] = std::move(receipt);
    ++report_.shards;
    last_finish_ = Clock::now();
  }

  void tell(const std::string& problem) const {
    if (options_.on_bad_file) options_.on_bad_file(problem);
  }

  void show_progress() const {
    if (options_.on_progress) options_.on_progress(report_);
  }

  const Labels& labels_;
  const Fields fields_;
  const PackOptions& options_;
  PackFolder& folder_;
  PackReport& report_;
  std::vector<PackReceipt> receipts_;     // empty until accepted
  std::map<uint64_t, uint64_t> earlier_;  // the signatures of the receipts at the start
  PackEncoder encoder_;
  std::deque<Task> tasks_;
  uint64_t awaited_ = 0;  // samples of the tasks
  Clock::time_point last_finish_ = Clock::now();
  Clock::time_point shard_began_;
  Clock::duration longest_shard_{};
};

}  // namespace

PackEncoder encoder_for(std::shared_ptr<const PackSource> source, const PackOptions& options) {
  const uint64_t size = source->size();
  return {std::move(source), options.encoding, at_most(threads_for(options), size),
          at_most(affordable_threads(options.readers), size)};
}

std::optional<std::vector<PackReceipt>> finish_shards(std::shared_ptr<const PackSource> source,
                                                      const Labels& labels,
                                                      const PackOptions& options,
                                                      PackFolder& folder, PackReport& report) {
  return DistributedPack(std::move(source), labels, options, folder, report).run();
}

}  // namespace stoker

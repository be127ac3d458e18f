#include "stoker/dataset/pack/pack_encoder.h"

#include <fmt/format.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "stoker/dataset/cache/cached_store.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/dataset/store/cacheable.h"
#include "stoker/dataset/store/store_view.h"
#include "stoker/storage/out_of_resources.h"

namespace stoker {

namespace {

// Enough to keep the threads busy while a shard is flushed to the disk.
constexpr uint64_t kMaxHeldBytes = uint64_t{192} << 20;
constexpr uint64_t kMaxHeldSamples = 8192;

// A cache's bytes are no image file.
StoredSample original_of(const SampleStore& store, uint64_t index) {
  const StoredSample image = behind_views(store, index);
  const auto* cached = dynamic_cast<const CachedStore*>(image.store);
  return cached != nullptr ? behind_views(cached->source(), image.index) : image;
}

}  // namespace

class PackEncoder::Work {
 public:
  Work(std::shared_ptr<const SampleStore> store, const PackEncoding& encoding)
      : store_(std::move(store)), encoding_(encoding) {}

  void request(uint64_t first, uint64_t count, bool stamps_only) {
    const std::lock_guard lock(mutex_);
    requests_.push_back({first, first + count, stamps_only});
    can_read_.notify_one();
  }

  std::optional<EncodedSample> next(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!has_next_.wait_for(lock, patience,
                            [this] { return failure_ || ready_.contains(delivered_); })) {
      return std::nullopt;
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    EncodedSample sample = std::move(ready_.extract(delivered_++).mapped());
    held_bytes_ -= sample.member.content.capacity();
    if (may_read()) can_read_.notify_one();
    return sample;
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    can_read_.notify_all();
    can_encode_.notify_all();
  }

  // A thread's body: repeats a step until that returns false.
  void run(bool (Work::*step)()) {
    std::exception_ptr failure;
    try {
      while ((this->*step)()) continue;
      return;
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    failure_ = std::move(failure);
    has_next_.notify_one();
  }

  // Samples are claimed in order, so the one that next() waits for is never held up by the limits.
  bool read_one() {
    std::unique_lock lock(mutex_);
    can_read_.wait(lock, [this] { return stopping_ || may_read(); });
    if (stopping_) return false;
    Request& request = requests_.front();
    const bool stamps_only = request.stamps_only;
    Job job{claimed_++, original_of(*store_, request.next++)};
    if (request.next == request.end) requests_.pop_front();
    if (may_read()) can_read_.notify_one();
    lock.unlock();

    const bool needs_encoding = read(job, stamps_only);
    lock.lock();
    if (needs_encoding) {
      held_bytes_ += job.bytes.capacity();
      unencoded_.push_back(std::move(job));
      can_encode_.notify_one();
    } else {
      finish(job);
    }
    return true;
  }

  bool encode_one() {
    std::unique_lock lock(mutex_);
    can_encode_.wait(lock, [this] { return stopping_ || !unencoded_.empty(); });
    if (stopping_) return false;
    Job job = std::move(unencoded_.front());
    unencoded_.pop_front();
    lock.unlock();

    const size_t held = job.bytes.capacity();
    job.sample.member =
        make_member(*job.image.store, job.image.index, std::move(job.bytes), encoding_);
    const PackEntry& entry = job.sample.member.entry;
    job.sample.stamp = job.stamp.value_or(entry.checksum + entry.orientation);
    lock.lock();
    held_bytes_ -= held;
    finish(job);
    return true;
  }

 private:
  struct Request {
    uint64_t next;
    uint64_t end;
    bool stamps_only;
  };

  struct Job {
    uint64_t turn;
    StoredSample image;
    Bytes bytes = {};
    std::optional<uint64_t> stamp = {};
    EncodedSample sample = {};
  };

  // Whether the job has bytes to encode.
  static bool read(Job& job, bool stamps_only) {
    try {
      const auto* versions = dynamic_cast<const Cacheable*>(job.image.store);
      // What has no version must not compare equal.
      if (versions != nullptr && stamps_only) {
        job.sample.stamp = versions->version(job.image.index).value_or(1);
        return false;
      }
      if (versions != nullptr) {
        job.stamp = versions->read_version(job.image.index, job.bytes).value_or(2);
      } else {
        job.image.store->read(job.image.index, kMainField, job.bytes);
      }
      job.sample.source_size = job.bytes.size();
      return true;
    } catch (const DataError& error) {
      job.sample.member = marked_member(problem_of(error));
    } catch (const IoError& error) {
      if (is_out_of_resources(error)) {
        throw IoError(error.error_number(), fmt::format("{} Try fewer readers.", error.what()));
      }
      job.sample.member = marked_member(error.what());
      job.sample.is_unreadable = true;
    } catch (const std::bad_alloc&) {
      throw OutOfMemory::for_image(job.image.store->name(job.image.index));
    }
    return false;
  }

  // These two need the lock.
  bool may_read() const {
    return !requests_.empty() && held_bytes_ < kMaxHeldBytes &&
           claimed_ - delivered_ < kMaxHeldSamples;
  }

  void finish(Job& job) {
    held_bytes_ += job.sample.member.content.capacity();
    ready_.emplace(job.turn, std::move(job.sample));
    if (job.turn == delivered_) has_next_.notify_one();
  }

  const std::shared_ptr<const SampleStore> store_;
  const PackEncoding encoding_;

  // It guards all below.
  std::mutex mutex_;
  std::condition_variable can_read_;
  std::condition_variable can_encode_;
  std::condition_variable has_next_;
  std::deque<Request> requests_;
  std::deque<Job> unencoded_;
  std::map<uint64_t, EncodedSample> ready_;  // by turn
  uint64_t held_bytes_ = 0;
  uint64_t claimed_ = 0;
  uint64_t delivered_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
};

PackEncoder::PackEncoder(std::shared_ptr<const SampleStore> store, const PackEncoding& encoding,
                         int threads, int readers)
    : work_(std::make_shared<Work>(std::move(store), encoding)) {
  try {
    // One reader comes first, so that the encoders cannot take the last thread.
    const auto read = [work = work_] { work->run(&Work::read_one); };
    threads_.start("stoker-read", read);
    threads_.start_up_to(threads, "stoker-encode",
                         [work = work_] { work->run(&Work::encode_one); });
    threads_.try_start_up_to(readers - 1, "stoker-read", read);
  } catch (...) {
    work_->stop();
    throw;
  }
}

PackEncoder::~PackEncoder() {
  work_->stop();
  threads_.wait(std::chrono::milliseconds(250));
}

void PackEncoder::request(uint64_t first, uint64_t count, bool stamps_only) {
  work_->request(first, count, stamps_only);
}

std::optional<EncodedSample> PackEncoder::next(std::chrono::milliseconds patience) {
  return work_->next(patience);
}

}  // namespace stoker

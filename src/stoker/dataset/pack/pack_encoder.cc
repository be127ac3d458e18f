#include "stoker/dataset/pack/pack_encoder.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <utility>

namespace stoker {

namespace {

// Enough to keep the threads busy while a shard is flushed to the disk.
constexpr uint64_t kMaxHeldBytes = uint64_t{192} << 20;
constexpr uint64_t kMaxHeldSamples = 8192;

}  // namespace

class PackEncoder::Work {
 public:
  Work(std::shared_ptr<const PackSource> source, const PackEncoding& encoding)
      : source_(std::move(source)), encoding_(encoding) {}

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
    held_bytes_ -= sample.memory();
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
    const uint64_t turn = claimed_++;
    const uint64_t index = request.next++;
    if (request.next == request.end) requests_.pop_front();
    if (may_read()) can_read_.notify_one();
    lock.unlock();

    Job job{turn, SampleEncoding(*source_, index)};
    const bool needs_encoding = job.encoding.read(stamps_only);
    lock.lock();
    if (needs_encoding) {
      held_bytes_ += job.encoding.memory();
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

    const size_t held = job.encoding.memory();
    job.encoding.encode(encoding_);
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
    SampleEncoding encoding;
  };

  // These two need the lock.
  bool may_read() const {
    return !requests_.empty() && held_bytes_ < kMaxHeldBytes &&
           claimed_ - delivered_ < kMaxHeldSamples;
  }

  void finish(Job& job) {
    held_bytes_ += job.encoding.sample().memory();
    ready_.emplace(job.turn, std::move(job.encoding.sample()));
    if (job.turn == delivered_) has_next_.notify_one();
  }

  const std::shared_ptr<const PackSource> source_;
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

PackEncoder::PackEncoder(std::shared_ptr<const PackSource> source, const PackEncoding& encoding,
                         int threads, int readers)
    : work_(std::make_shared<Work>(std::move(source), encoding)) {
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

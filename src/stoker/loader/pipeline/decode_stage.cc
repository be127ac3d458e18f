#include "stoker/loader/pipeline/decode_stage.h"

#include <algorithm>

#include "stoker/base/error.h"

namespace stoker {
namespace {

// A decoder claims about this much work at once, so that cheap rows do not contend for the
// counters.
constexpr std::chrono::microseconds kChunkTime{60};
}  // namespace

int DecodeStage::start(int wanted) {
  return threads_.start_up_to(wanted, "stoker-decode",
                              [self = shared_from_this()] { self->run_decoder(); });
}

bool DecodeStage::open_jobs() {
  const size_t before = open_jobs_;
  while (open_jobs_ < jobs_.size() && (open_jobs_ < least_jobs_ || open_rows_ < least_rows_)) {
    open_rows_ += jobs_[open_jobs_++]->rows_;
  }
  return open_jobs_ > before;
}

void DecodeStage::push(std::shared_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  rows_ += job->rows_;
  jobs_.push_back(std::move(job));
  const bool opened = open_jobs();
  lock.unlock();
  if (opened) job_opened_.notify_one();
}

bool DecodeStage::empty() const {
  const std::lock_guard lock(mutex_);
  return jobs_.empty();
}

size_t DecodeStage::rows_not_open() const {
  const std::lock_guard lock(mutex_);
  return rows_ - open_rows_;
}

bool DecodeStage::wait(std::chrono::nanoseconds limit) {
  std::unique_lock lock(mutex_);
  ensure(!jobs_.empty(), "waiting for a batch that nobody asked for");
  const auto finished = [&] { return failure_ || jobs_.front()->unfinished_ == 0; };
  return limit.count() > 0 ? oldest_finished_.wait_for(lock, limit, finished) : finished();
}

std::shared_ptr<Job> DecodeStage::take() {
  std::unique_lock lock(mutex_);
  ensure(!jobs_.empty(), "taking a batch that nobody asked for");
  oldest_finished_.wait(lock, [&] { return failure_ || jobs_.front()->unfinished_ == 0; });
  if (failure_) std::rethrow_exception(failure_);
  std::shared_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  rows_ -= job->rows_;
  open_rows_ -= job->rows_;
  --open_jobs_;
  const bool opened = open_jobs();
  lock.unlock();
  if (opened) job_opened_.notify_one();
  return job;
}

void DecodeStage::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (const std::shared_ptr<Job>& job : jobs_) job->cancelled_ = true;
  jobs_.clear();
  rows_ = open_jobs_ = open_rows_ = 0;
  job_opened_.notify_all();
}

std::shared_ptr<Job> DecodeStage::next_job() {
  std::unique_lock lock(mutex_);
  for (; !cancelled_; job_opened_.wait(lock)) {
    for (size_t i = 0; i < open_jobs_; ++i) {
      if (jobs_[i]->next_row_ >= jobs_[i]->rows_) continue;
      std::shared_ptr<Job> job = jobs_[i];
      lock.unlock();
      // Decoders wake each other, as a tree: the consumer pays for one wake-up however many there
      // are, and a batch that is soon done wakes few.
      job_opened_.notify_one();
      job_opened_.notify_one();
      return job;
    }
  }
  return nullptr;
}

void DecodeStage::run_decoder() {
  try {
    decode_until_cancelled();
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
    oldest_finished_.notify_one();
  }
}

void DecodeStage::decode_until_cancelled() {
  DecoderContext context(*meter_);
  size_t chunk = 1;
  while (const std::shared_ptr<Job> job = next_job()) {
    const Clock::time_point begun = Clock::now();
    Clock::time_point ended = begun;
    for (size_t first = 0; (first = job->next_row_.fetch_add(chunk)) < job->rows_;) {
      const size_t count = std::min(chunk, job->rows_ - first);
      const Clock::time_point started = Clock::now();
      for (size_t row = first; row < first + count; ++row) {
        if (job->is_cancelled()) return;
        job->process(row, context);
      }
      ended = Clock::now();
      const Clock::duration elapsed = std::max(ended - started, Clock::duration(1));
      finish_rows(*job, count);
      chunk = std::clamp<size_t>(kChunkTime * count / elapsed, 1, 2 * chunk);
    }
    context.decoding.finish(begun, ended);
  }
}

void DecodeStage::finish_rows(Job& job, size_t rows) {
  if (job.unfinished_.fetch_sub(rows) != rows) return;
  std::unique_lock lock(mutex_);
  if (jobs_.empty() || jobs_.front().get() != &job) return;
  lock.unlock();
  oldest_finished_.notify_one();
}

}  // namespace stoker

#include "stoker/loader/pipeline/decode_queue.h"

namespace stoker {

bool DecodeQueue::open_jobs() {
  const size_t before = open_jobs_;
  while (open_jobs_ < jobs_.size() && (open_jobs_ < least_batches_ || open_rows_ < least_rows_)) {
    open_rows_ += jobs_[open_jobs_++]->request.size();
  }
  return open_jobs_ > before;
}

void DecodeQueue::push(std::shared_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  rows_ += job->request.size();
  jobs_.push_back(std::move(job));
  const bool opened = open_jobs();
  lock.unlock();
  if (opened) job_opened_.notify_one();
}

bool DecodeQueue::empty() const {
  const std::lock_guard lock(mutex_);
  return jobs_.empty();
}

size_t DecodeQueue::rows_not_open() const {
  const std::lock_guard lock(mutex_);
  return rows_ - open_rows_;
}

bool DecodeQueue::wait_for_oldest(std::chrono::nanoseconds limit) {
  std::unique_lock lock(mutex_);
  ensure(!jobs_.empty(), "waiting for a batch that nobody asked for");
  const auto finished = [&] { return failure_ || jobs_.front()->unfinished == 0; };
  return limit.count() > 0 ? oldest_finished_.wait_for(lock, limit, finished) : finished();
}

std::shared_ptr<Job> DecodeQueue::pop_oldest() {
  std::unique_lock lock(mutex_);
  ensure(!jobs_.empty(), "taking a batch that nobody asked for");
  oldest_finished_.wait(lock, [&] { return failure_ || jobs_.front()->unfinished == 0; });
  if (failure_) std::rethrow_exception(failure_);
  std::shared_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  rows_ -= job->request.size();
  open_rows_ -= job->request.size();
  --open_jobs_;
  const bool opened = open_jobs();
  lock.unlock();
  if (opened) job_opened_.notify_one();
  return job;
}

void DecodeQueue::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  jobs_.clear();
  rows_ = open_jobs_ = open_rows_ = 0;
  job_opened_.notify_all();
}

std::shared_ptr<Job> DecodeQueue::next_job() {
  std::unique_lock lock(mutex_);
  for (; !cancelled_; job_opened_.wait(lock)) {
    for (size_t i = 0; i < open_jobs_; ++i) {
      if (jobs_[i]->next_row >= jobs_[i]->request.size()) continue;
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

void DecodeQueue::fail(std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(error);
  oldest_finished_.notify_one();
}

void DecodeQueue::finish_rows(Job& job, size_t rows) {
  if (job.unfinished.fetch_sub(rows) != rows) return;
  std::unique_lock lock(mutex_);
  if (jobs_.empty() || jobs_.front().get() != &job) return;
  lock.unlock();
  oldest_finished_.notify_one();
}

}  // namespace stoker

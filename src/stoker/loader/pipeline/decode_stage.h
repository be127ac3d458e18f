// The second stage of a pipeline: threads that share out the rows of batches.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>

#include "stoker/loader/read/decoder_context.h"
#include "stoker/os/thread.h"

namespace stoker {

// The work on one batch. A thread may outlive everything else, so a job owns all that it uses.
class Job {
 public:
  // `rows` is not 0.
  explicit Job(size_t rows) : rows_(rows), unfinished_(rows) {}
  virtual ~Job() = default;

  // Called once for each row, from any thread and in any order. An exception fails the whole stage,
  // so the job must itself keep any error that is about one row.
  virtual void process(size_t row, DecoderContext& context) = 0;

  // Whether the stage has been cancelled, so that nobody will take the result.
  bool is_cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

 private:
  friend class DecodeStage;

  const size_t rows_;
  std::atomic<bool> cancelled_ = false;
  // Threads claim rows through these counters, with no lock. They have cache lines of their own,
  // because the other members are read for every row.
  alignas(128) std::atomic<size_t> next_row_ = 0;
  std::atomic<size_t> unfinished_;
  [[maybe_unused]] char padding_[128 - 2 * sizeof(size_t)] = {};
};

// Runs jobs, and hands them back in the order in which they were pushed. All threads work on the
// oldest job that has rows left. One thread at a time may call it. Make it with std::make_shared,
// and cancel it to end its threads.
class DecodeStage : public std::enable_shared_from_this<DecodeStage> {
 public:
  // Threads work only on the open jobs: the fewest of the oldest that make `open_jobs` jobs and
  // `open_rows` rows. That bounds the memory of finished batches. `meter` is not null.
  DecodeStage(size_t open_jobs, size_t open_rows, std::shared_ptr<WorkMeter> meter)
      : least_jobs_(open_jobs), least_rows_(open_rows), meter_(std::move(meter)) {}

  // Starts as many of the `wanted` threads as the system can spare, and returns their number.
  // Throws IoError if it has none.
  int start(int wanted);
  const ThreadGroup& threads() const { return threads_; }

  void push(std::shared_ptr<Job> job);
  bool empty() const;
  // The rows of the jobs that are pushed but not open yet.
  size_t rows_not_open() const;

  // True if the oldest job is finished within `limit`. The stage must not be empty.
  bool wait(std::chrono::nanoseconds limit);
  // Waits for the oldest job and removes it. Once a job's process() has thrown, throws that error.
  std::shared_ptr<Job> take();

  // Drops all jobs, and lets each thread end after its current row.
  void cancel();
  bool is_cancelled() const { return cancelled_; }

 private:
  void run_decoder();
  void decode_until_cancelled();
  // Waits for the oldest open job with rows left. Null once the stage is cancelled.
  std::shared_ptr<Job> next_job();
  void finish_rows(Job& job, size_t rows);
  // Needs mutex_. True if it opened any job.
  bool open_jobs();

  const size_t least_jobs_;
  const size_t least_rows_;
  const std::shared_ptr<WorkMeter> meter_;
  const ThreadGroup threads_;
  std::atomic<bool> cancelled_ = false;  // set under mutex_

  alignas(128) mutable std::mutex mutex_;
  std::condition_variable job_opened_;
  std::condition_variable oldest_finished_;
  // All guarded by mutex_.
  std::deque<std::shared_ptr<Job>> jobs_;
  size_t rows_ = 0;
  size_t open_jobs_ = 0;
  size_t open_rows_ = 0;
  std::exception_ptr failure_;
};

}  // namespace stoker

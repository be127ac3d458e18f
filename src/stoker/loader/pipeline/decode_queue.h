#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>

#include "stoker/loader/pipeline/batch.h"
#include "stoker/loader/pipeline/replacer.h"
#include "stoker/loader/pipeline/stacker.h"
#include "stoker/loader/read/read_ahead.h"

namespace stoker {

// A batch in the making. Decoders share out its rows through the counters, with no lock.
struct Job {
  Job(BatchRequest wanted, std::shared_ptr<ReadGroup> group, const OutputOptions& output,
      BufferPool& pool)
      : request(std::move(wanted)),
        reads(std::move(group)),
        stacker(request.size(), output, pool),
        unfinished(request.size()) {}

  const BatchRequest request;
  const std::shared_ptr<ReadGroup> reads;
  Stacker stacker;
  Replacements replacements;
  StoredRows stored;  // in the stacker's place, where the pipeline only reads
  // On a cache line of their own: all the above is read for every row.
  alignas(128) std::atomic<size_t> next_row = 0;
  std::atomic<size_t> unfinished;
};

// The jobs that are submitted and not yet taken, between one consumer and many decoders. Only the
// oldest are open to decoders: the fewest that make `batches` jobs and `rows` rows.
class DecodeQueue {
 public:
  DecodeQueue(size_t batches, size_t rows) : least_batches_(batches), least_rows_(rows) {}

  // For the consumer.
  void push(std::shared_ptr<Job> job);
  bool empty() const;
  size_t rows_not_open() const;
  bool wait_for_oldest(std::chrono::nanoseconds limit);
  std::shared_ptr<Job> pop_oldest();
  void cancel();

  // For decoders. Waits for the oldest open job with rows left; null once cancelled.
  std::shared_ptr<Job> next_job();
  void finish_rows(Job& job, size_t rows);
  // For a decoder that cannot finish its rows. From then on, pop_oldest() throws the error.
  void fail(std::exception_ptr error);
  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

 private:
  // Needs mutex_. True if it opened any.
  bool open_jobs();

  const size_t least_batches_;
  const size_t least_rows_;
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

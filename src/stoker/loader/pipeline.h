#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>

#include "stoker/base/thread.h"
#include "stoker/loader/batch.h"
#include "stoker/loader/dataset.h"
#include "stoker/loader/stacker.h"

namespace stoker {

struct PipelineOptions {
  // Decoding threads; 0 means rank_cpus().
  int threads = 0;
  // Batches decoded ahead of the user: one to hand over, and one to work on meanwhile. A batch may
  // take hundreds of megabytes. Batches too small to keep the threads busy count as fewer.
  int prefetch = 2;
  // Enough to keep kMostReaders busy with photographs.
  size_t read_budget = size_t{64} << 20;
  OutputOptions output = {};
  // Share one between pipelines to keep the buffers from epoch to epoch. May be null.
  std::shared_ptr<BufferPool> pool = nullptr;
};

// A pool that holds what a pipeline and its user have in use at once.
std::shared_ptr<BufferPool> make_buffer_pool(int prefetch);

// Turns a queue of requests into batches, in order. All decoding threads work on the oldest
// unfinished batch. One thread at a time may call it.
class Pipeline {
 public:
  // Starts the threads. Throws UsageError and IoError.
  Pipeline(Dataset dataset, const PipelineOptions& options);
  Pipeline(const Pipeline&) = delete;
  // Cancels, waits briefly, and abandons threads that are stuck.
  ~Pipeline();

  // In a forked child the threads are gone and the locks may be held: only destroy it there.
  bool is_inherited() const;

  // Whether another request would keep the threads busier.
  bool wants_more() const;
  // Throws UsageError if the request is empty or names no sample of the dataset.
  void submit(BatchRequest request);

  // These two need a request that is not taken yet. True if the oldest is ready within `limit`.
  bool wait(std::chrono::nanoseconds limit);
  // Waits for the oldest. If it failed, throws its first row's error; later ones can still be
  // taken.
  Batch take();

  // Lets the threads end. Nothing can be taken afterwards.
  void cancel();

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  ThreadGroup threads_;
  pid_t process_;
};

}  // namespace stoker

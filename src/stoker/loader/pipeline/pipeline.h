#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>

#include "stoker/dataset/dataset.h"
#include "stoker/loader/pipeline/batch.h"
#include "stoker/loader/pipeline/replacer.h"
#include "stoker/loader/pipeline/stacker.h"
#include "stoker/loader/read/read_ahead_carryover.h"
#include "stoker/loader/stats/work_meter.h"

namespace stoker {

class DecodeStage;
struct JobSetup;

struct PipelineOptions {
  // Decoding threads; 0 means rank_cpus(). Fewer run where the system has not so many to spare.
  int threads = 0;
  // Batches decoded ahead of the user: one to hand over, and one to work on meanwhile. A batch may
  // take hundreds of megabytes. Batches too small to keep the threads busy count as fewer.
  int prefetch = 2;
  // The most bytes that are read ahead. Only storage with a long latency gets them all.
  size_t read_budget = size_t{256} << 20;
  OutputOptions output = {};
  // Share one between pipelines to keep the buffers from epoch to epoch. May be null.
  std::shared_ptr<BufferPool> pool = nullptr;
  // Share one between pipelines to read slow storage ahead from epoch to epoch. May be null.
  std::shared_ptr<ReadAheadCarryover> head_start = nullptr;
  // Finds substitutes for bad images, which a BadFileLog can count. If null, they are errors.
  std::shared_ptr<const Replacer> replacer = nullptr;
  // If not, it only reads, for pipelines in other processes: see take_stored().
  bool decodes = true;
  // Counts the work, for a LoopMeter. May be null.
  std::shared_ptr<WorkMeter> meter = nullptr;
};

// A pool that holds what a pipeline and its user have in use at once.
std::shared_ptr<BufferPool> make_buffer_pool(int prefetch);

// Turns a queue of requests into batches, in order. It has two stages with threads of their own: a
// ReadAhead gets the bytes, and a DecodeStage makes pixels of them. One thread at a time may call
// it.
class Pipeline {
 public:
  // Starts the threads. Throws UsageError and IoError.
  Pipeline(Dataset dataset, const PipelineOptions& options);
  Pipeline(const Pipeline&) = delete;
  // Cancels, waits briefly, and abandons threads that are stuck.
  ~Pipeline();

  // The decoding threads that it has got.
  int decoders() const { return decoders_; }

  // In a forked child the threads are gone and the locks may be held: only destroy it there.
  bool is_inherited() const;

  // Whether another request would keep the threads busier.
  bool wants_more() const;
  // Throws UsageError if the request is empty or names no sample of the dataset.
  void submit(BatchRequest request, StoredRows stored = {});

  // The same two for requests that will probably follow, in this pipeline or in the next with its
  // head start. Nothing is decoded for them, and a wrong one changes no result. Storage gets
  // further with those that are certain.
  bool wants_guess() const;
  void expect(const BatchRequest& request, bool is_certain = false);

  // These three need a request that is not taken yet. True if the oldest is ready within `limit`.
  bool wait(std::chrono::nanoseconds limit);
  // Waits for the oldest. If it failed, throws its first row's error; later ones can still be
  // taken.
  Batch take();
  // In its place, where the pipeline only reads. A row that failed is left to its decoder.
  StoredRows take_stored();

  // Lets the threads end. Nothing can be taken afterwards.
  void cancel();

 private:
  std::shared_ptr<const JobSetup> setup_;  // with the read stage
  std::shared_ptr<DecodeStage> decoding_;
  std::shared_ptr<ReadAheadCarryover> carryover_;
  bool handed_over_ = false;  // whether carryover_ has got the read stage
  bool decodes_;
  int decoders_ = 0;
  pid_t process_;
};

}  // namespace stoker

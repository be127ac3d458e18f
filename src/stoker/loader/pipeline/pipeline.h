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
  // How many batches are decoded ahead of the trainer. Two is one to hand over and one to work on
  // meanwhile; more cost memory, since a batch may take hundreds of megabytes. More are decoded if
  // batches are too small to keep the threads busy.
  int prefetch = 2;
  // The most bytes that are read ahead. The read-ahead uses all of this only if latency is high.
  size_t read_budget = size_t{256} << 20;
  OutputOptions output = {};
  // Share one between pipelines to keep the buffers from epoch to epoch. May be null.
  std::shared_ptr<BufferPool> pool = nullptr;
  // Share one between pipelines to read slow storage ahead from epoch to epoch. May be null.
  std::shared_ptr<ReadAheadCarryover> head_start = nullptr;
  // Finds substitutes for bad images, which a BadFileLog can count. If null, they are errors.
  std::shared_ptr<const Replacer> replacer = nullptr;
  // If false, the pipeline only reads, for pipelines in other processes: see take_stored().
  bool decodes = true;
  // Counts the work, for a LoopMeter. May be null.
  std::shared_ptr<WorkMeter> meter = nullptr;
};

// Makes a pool that keeps as many buffers as a pipeline and its trainer use at once.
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

  // The number of decoding threads that were started.
  int decoders() const { return decoders_; }

  // Whether this process is a fork of the one that made the pipeline. The threads are then gone and
  // the locks may be held, so the pipeline may only be destroyed.
  bool is_inherited() const;

  // Whether another request would keep the threads busier.
  bool wants_more() const;
  // Throws UsageError if the request is empty or names no sample of the dataset.
  void submit(BatchRequest request, StoredRows stored = {});

  // Like wants_more() and submit(), but for a request that will probably be submitted later, to
  // this pipeline or to the next one with the same `head_start`. Its bytes are only read ahead, so
  // a wrong guess changes no result. More is read ahead for requests that are certain.
  bool wants_guess() const;
  void expect(const BatchRequest& request, bool is_certain = false);

  // wait(), take() and take_stored() need a submitted request that has not been taken. wait()
  // returns true if the oldest such batch is ready within `limit`.
  bool wait(std::chrono::nanoseconds limit);
  // Waits for the oldest batch and returns it. If it failed, throws the error of its first failed
  // row; later batches can still be taken.
  Batch take();
  // Like take(), for a pipeline that only reads. A row that could not be read is left empty.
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

#include "stoker/loader/pipeline/pipeline.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "stoker/dataset/out_of_resources.h"
#include "stoker/loader/pipeline/decode_queue.h"
#include "stoker/os/cpu_count.h"

namespace stoker {
namespace {

// The rows that each thread should find open, however small the batches are.
constexpr size_t kRowsPerThread = 8;
// A decoder claims about this much work at once, so that cheap rows do not contend for the
// counters.
constexpr std::chrono::microseconds kChunkTime{60};
// Ample for the sample in hand. Only a stuck read or a huge image takes longer.
constexpr std::chrono::milliseconds kPatience{150};

void check(const PipelineOptions& options) {
  if (options.threads < 0 || options.prefetch < 1) {
    throw UsageError(
        fmt::format("threads must be at least 0 and prefetch at least 1, not {} and {}.",
                    options.threads, options.prefetch));
  }
  const DType dtype = options.output.dtype.value_or(DType::kUint8);
  if (dtype > DType::kBFloat16) {
    throw UsageError(
        fmt::format("dtype must be uint8, float32, float16 or bfloat16, not {}.", name_of(dtype)));
  }
}

uint64_t highest_index(const BatchRequest& request) {
  uint64_t highest = 0;
  for (const uint64_t index : request.indices) highest = std::max(highest, index);
  for (const std::vector<uint64_t>& run : request.runs) {
    for (const uint64_t index : run) highest = std::max(highest, index);
  }
  return highest;
}

std::shared_ptr<ReadAhead> reads_for(const Dataset& dataset, const PipelineOptions& options) {
  if (options.head_start) {
    return options.head_start->take(dataset.images(), options.read_budget, options.meter);
  }
  return std::make_shared<ReadAhead>(dataset.images(), options.read_budget, options.meter);
}

}  // namespace

std::shared_ptr<BufferPool> make_buffer_pool(int prefetch) {
  // A training loop still holds one batch while it takes the next.
  return std::make_shared<BufferPool>(static_cast<size_t>(std::clamp(prefetch, 1, 64)) + 2);
}

// All that the threads use. The last of them, or the pipeline, destroys it.
struct Pipeline::Shared {
  Shared(Dataset data, const PipelineOptions& options, size_t decoders)
      : dataset(std::move(data)),
        output(options.output),
        decodes(options.decodes),
        replacer(options.replacer),
        pool(options.pool ? options.pool : make_buffer_pool(options.prefetch)),
        reads(reads_for(dataset, options)),
        queue(static_cast<size_t>(options.prefetch), decoders * kRowsPerThread) {}

  void run_decoder() {
    try {
      decode_until_cancelled();
    } catch (...) {
      queue.fail(std::current_exception());  // There was no memory even for a row's error.
    }
  }

  void decode_until_cancelled() {
    DecoderContext context(*reads->work());
    size_t chunk = 1;
    while (const std::shared_ptr<Job> job = queue.next_job()) {
      const size_t rows = job->request.size();
      const Clock::time_point begun = Clock::now();
      Clock::time_point ended = begun;
      for (size_t first = 0; (first = job->next_row.fetch_add(chunk)) < rows;) {
        const size_t count = std::min(chunk, rows - first);
        const Clock::time_point started = Clock::now();
        for (size_t row = first; row < first + count; ++row) {
          if (queue.cancelled()) return;
          decode(*job, row, context);
        }
        ended = Clock::now();
        const Clock::duration elapsed = std::max(ended - started, Clock::duration(1));
        queue.finish_rows(*job, count);
        chunk = std::clamp<size_t>(kChunkTime * count / elapsed, 1, 2 * chunk);
      }
      context.decoding.finish(begun, ended);
    }
  }

  void decode(Job& job, size_t row, DecoderContext& context) const {
    try {
      if (!reads->fetch(*job.reads, row, context)) return;
      if (!decodes) {
        job.stored[row] = std::move(context.bytes);
        return;
      }
      if (job.stacker.lacks_memory()) return;
      context.decoding.count(context.bytes.view());
      dataset.decode(
          job.request.indices[row], context.bytes.view(), job.request.keys[row],
          [&](Canvas& canvas) { job.stacker.add(row, canvas); }, replacer != nullptr);
    } catch (const std::bad_alloc&) {
      const std::string name = dataset.images()->name(job.request.indices[row]);
      job.stacker.fail(row, std::make_exception_ptr(MemoryShortage::for_image(name)));
    } catch (...) {
      replace_or_fail(job, row, std::current_exception());
    }
  }

  void replace_or_fail(Job& job, size_t row, std::exception_ptr error) const {
    try {
      if (replacer) {
        return job.replacements.add(replacer->replace(
            dataset,
            {row, job.request.indices[row], job.request.keys[row], error, job.request.substitutes},
            [&](Canvas& canvas) { job.stacker.add(row, canvas); },
            [&] { return queue.cancelled(); }));
      }
    } catch (...) {
      error = std::current_exception();
    }
    job.stacker.fail(row, std::move(error));
  }

  const Dataset dataset;
  const OutputOptions output;
  const bool decodes;
  const std::shared_ptr<const Replacer> replacer;
  const std::shared_ptr<BufferPool> pool;
  const std::shared_ptr<ReadAhead> reads;
  DecodeQueue queue;
};

Pipeline::Pipeline(Dataset dataset, const PipelineOptions& options)
    : carryover_(options.head_start), process_(getpid()) {
  check(options);
  const int decoders = options.threads > 0 ? options.threads : rank_cpus();
  dataset.images()->begin_pass();
  shared_ = std::make_shared<Shared>(std::move(dataset), options, static_cast<size_t>(decoders));
  try {
    decoders_ = threads_.start_up_to(decoders, "stoker-decode",
                                     [shared = shared_] { shared->run_decoder(); });
  } catch (...) {
    cancel();
    throw;
  }
}

Pipeline::~Pipeline() {
  if (is_inherited()) {
    // Leaked: a thread may have been in the middle of changing any of it.
    new (std::nothrow) std::pair(std::move(shared_), std::move(threads_));
    return;
  }
  cancel();
  const Clock::time_point deadline = Clock::now() + kPatience;
  threads_.wait(kPatience);
  if (!handed_over_) shared_->reads->threads().wait(deadline - Clock::now());
}

bool Pipeline::is_inherited() const { return getpid() != process_; }

bool Pipeline::wants_more() const {
  return shared_->queue.rows_not_open() < shared_->reads->policy().rows_ahead();
}

void Pipeline::submit(BatchRequest request, StoredRows stored) {
  if (request.size() == 0 || request.keys.size() != request.size()) {
    throw UsageError("A batch needs at least one sample, and a key for each.");
  }
  shared_->dataset.check_index(highest_index(request));
  ensure(stored.empty() || stored.size() == request.size(), "stored rows of another batch");
  std::shared_ptr<ReadGroup> reads = shared_->reads->enqueue(request, std::move(stored));
  auto job =
      std::make_shared<Job>(std::move(request), std::move(reads), shared_->output, *shared_->pool);
  if (!shared_->decodes) job->stored.resize(job->request.size());
  shared_->queue.push(std::move(job));
}

bool Pipeline::wants_guess() const {
  if (!carryover_ || shared_->queue.cancelled()) return false;
  const ReadPolicy policy = shared_->reads->policy();
  return policy.is_slow() &&
         shared_->queue.rows_not_open() + shared_->reads->rows_expected() < policy.rows_ahead();
}

void Pipeline::expect(const BatchRequest& request, bool is_certain) {
  if (highest_index(request) < shared_->dataset.size()) {
    shared_->reads->expect(request, is_certain);
  }
}

bool Pipeline::wait(std::chrono::nanoseconds limit) {
  return shared_->queue.wait_for_oldest(limit);
}

Batch Pipeline::take() {
  const std::shared_ptr<Job> job = shared_->queue.pop_oldest();
  shared_->reads->retire(*job->reads);
  const Dataset& dataset = shared_->dataset;
  BatchRequest request = job->request;
  std::vector<Replacement> replacements = job->replacements.apply_to(request);
  const std::vector<uint64_t>& indices = request.indices;
  ImageStack images =
      job->stacker.finish([&](size_t row) { return dataset.images()->name(indices[row]); });
  Bytes labels = dataset.labels().gather(indices);
  return {std::move(request), std::move(images), job->stacker.take_samples(), std::move(labels),
          std::move(replacements)};
}

StoredRows Pipeline::take_stored() {
  const std::shared_ptr<Job> job = shared_->queue.pop_oldest();
  shared_->reads->retire(*job->reads);
  return std::move(job->stored);
}

void Pipeline::cancel() {
  if (shared_->queue.cancelled()) return;
  // With no job left, no decoder is inside the read-ahead.
  handed_over_ = carryover_ && shared_->queue.empty() && shared_->reads->policy().is_slow();
  shared_->queue.cancel();
  handed_over_ ? carryover_->keep(shared_->reads) : shared_->reads->cancel();
}

}  // namespace stoker

#include "stoker/loader/pipeline/pipeline.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "stoker/loader/pipeline/dataset_jobs.h"
#include "stoker/os/cpu_count.h"

namespace stoker {
namespace {

// The rows that each thread should find open, however small the batches are.
constexpr size_t kRowsPerThread = 8;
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

Pipeline::Pipeline(Dataset dataset, const PipelineOptions& options)
    : carryover_(options.head_start), decodes_(options.decodes), process_(getpid()) {
  check(options);
  const int decoders = options.threads > 0 ? options.threads : rank_cpus();
  dataset.images()->begin_pass();
  std::shared_ptr<BufferPool> pool =
      options.pool ? options.pool : make_buffer_pool(options.prefetch);
  std::shared_ptr<ReadAhead> reads = reads_for(dataset, options);
  setup_ = std::make_shared<const JobSetup>(JobSetup{
      std::move(dataset), options.output, options.replacer, std::move(pool), std::move(reads)});
  decoding_ = std::make_shared<DecodeStage>(options.prefetch, decoders * kRowsPerThread,
                                            setup_->reads->work());
  try {
    decoders_ = decoding_->start(decoders);
  } catch (...) {
    cancel();
    throw;
  }
}

Pipeline::~Pipeline() {
  if (is_inherited()) {
    // Leaked: a thread may have been in the middle of changing any of it.
    new (std::nothrow) std::pair(std::move(setup_), std::move(decoding_));
    return;
  }
  cancel();
  const Clock::time_point deadline = Clock::now() + kPatience;
  decoding_->threads().wait(kPatience);
  if (!handed_over_) setup_->reads->threads().wait(deadline - Clock::now());
}

bool Pipeline::is_inherited() const { return getpid() != process_; }

bool Pipeline::wants_more() const {
  return decoding_->rows_not_open() < setup_->reads->policy().rows_ahead();
}

void Pipeline::submit(BatchRequest request, StoredRows stored) {
  if (request.size() == 0 || request.keys.size() != request.size()) {
    throw UsageError("A batch needs at least one sample, and a key for each.");
  }
  setup_->dataset.check_index(highest_index(request));
  ensure(stored.empty() || stored.size() == request.size(), "stored rows of another batch");
  std::shared_ptr<ReadGroup> group = setup_->reads->enqueue(request, std::move(stored));
  if (decodes_) {
    decoding_->push(std::make_shared<BatchJob>(setup_, std::move(request), std::move(group)));
  } else {
    decoding_->push(std::make_shared<ReadJob>(setup_->reads, std::move(group)));
  }
}

bool Pipeline::wants_guess() const {
  if (!carryover_ || decoding_->is_cancelled()) return false;
  const ReadPolicy policy = setup_->reads->policy();
  return policy.is_slow() &&
         decoding_->rows_not_open() + setup_->reads->rows_expected() < policy.rows_ahead();
}

void Pipeline::expect(const BatchRequest& request, bool is_certain) {
  if (highest_index(request) < setup_->dataset.size()) {
    setup_->reads->expect(request, is_certain);
  }
}

bool Pipeline::wait(std::chrono::nanoseconds limit) { return decoding_->wait(limit); }

Batch Pipeline::take() {
  ensure(decodes_, "taking a batch from a pipeline that only reads");
  return std::static_pointer_cast<BatchJob>(decoding_->take())->finish();
}

StoredRows Pipeline::take_stored() {
  ensure(!decodes_, "taking stored rows from a pipeline that decodes");
  return std::static_pointer_cast<ReadJob>(decoding_->take())->finish();
}

void Pipeline::cancel() {
  if (decoding_->is_cancelled()) return;
  // With no job left, no decoder is inside the read-ahead.
  handed_over_ = carryover_ && decoding_->empty() && setup_->reads->policy().is_slow();
  decoding_->cancel();
  handed_over_ ? carryover_->keep(setup_->reads) : setup_->reads->cancel();
}

}  // namespace stoker

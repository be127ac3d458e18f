// The jobs by which a Pipeline's read stage feeds its decode stage.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stoker/dataset/dataset.h"
#include "stoker/loader/pipeline/decode_job.h"
#include "stoker/loader/pipeline/replacer.h"
#include "stoker/loader/read/read_ahead.h"

namespace stoker {

// What all the jobs of one pipeline share.
struct JobSetup {
  Dataset dataset;
  OutputOptions output;
  std::shared_ptr<const Replacer> replacer;  // may be null
  std::shared_ptr<BufferPool> pool;
  std::shared_ptr<ReadAhead> reads;
};

// Makes the batch of a request, with bytes from the read-ahead and plans from the dataset.
class BatchJob final : public DecodeJob {
 public:
  // `group` is what the read-ahead's enqueue() gave for the request.
  BatchJob(std::shared_ptr<const JobSetup> setup, BatchRequest request,
           std::shared_ptr<ReadGroup> group);

  // Call it once, when the stage has handed the job back. Throws the first failed row's error.
  Batch finish();

 private:
  std::optional<Row> fetch(size_t row, DecoderContext& context) override;
  std::string name(size_t row) const override;
  std::string repair_hint(size_t row) const override;
  void replace(size_t row, const std::exception_ptr& error) override;

  const std::shared_ptr<const JobSetup> setup_;
  const BatchRequest request_;
  const std::shared_ptr<ReadGroup> group_;
  Replacements replacements_;
  std::vector<Record> records_;  // each is written by the thread that processes its row
};

// Only collects the stored bytes of a request, for a pipeline in another process to decode.
class ReadJob final : public Job {
 public:
  ReadJob(std::shared_ptr<ReadAhead> reads, std::shared_ptr<ReadGroup> group);

  void process(size_t row, DecoderContext& context) override;

  // Call it once, when the stage has handed the job back.
  StoredRows finish();

 private:
  const std::shared_ptr<ReadAhead> reads_;
  const std::shared_ptr<ReadGroup> group_;
  StoredRows stored_;  // each row is written by the thread that processes it
};

}  // namespace stoker

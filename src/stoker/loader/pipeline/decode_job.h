#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "stoker/dataset/decode/decode_content.h"
#include "stoker/loader/pipeline/decode_stage.h"
#include "stoker/loader/pipeline/stacker.h"

namespace stoker {

// Decodes the rows of one batch into its buffer. A subclass says where each row's bytes and plan
// come from. Any thread may call the virtual methods.
class DecodeJob : public Job {
 public:
  struct Row {
    Content content;
    DecodePlan plan;
  };

  DecodeJob(size_t rows, const OutputOptions& output, std::shared_ptr<BufferPool> pool)
      : Job(rows), pool_(std::move(pool)), stacker_(rows, output, *pool_) {}

  void process(size_t row, DecoderContext& context) final;

  // Holds the result once the stage has handed the job back.
  Stacker& stacker() { return stacker_; }

 protected:
  // The row's bytes and plan, which must stay valid until the thread's next row. Nothing if the
  // job is cancelled, or the row has no image to transform. An exception is that row's error.
  virtual std::optional<Row> fetch(size_t row, DecoderContext& context) = 0;

  // For the row's errors, as SampleStore's methods of these names.
  virtual std::string name(size_t row) const = 0;
  virtual std::string repair_hint(size_t /*row*/) const { return {}; }

  // Called for a row that failed. Adds another image to the stacker, or throws the row's error.
  virtual void replace(size_t /*row*/, const std::exception_ptr& error) {
    std::rethrow_exception(error);
  }

 private:
  const std::shared_ptr<BufferPool> pool_;
  Stacker stacker_;
};

}  // namespace stoker

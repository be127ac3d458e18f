#include "stoker/loader/pipeline/dataset_jobs.h"

#include <utility>

namespace stoker {

BatchJob::BatchJob(std::shared_ptr<const JobSetup> setup, BatchRequest request,
                   std::shared_ptr<ReadGroup> group)
    : DecodeJob(request.size(), setup->output, setup->pool),
      setup_(std::move(setup)),
      request_(std::move(request)),
      group_(std::move(group)),
      records_(request_.size()) {}

std::optional<DecodeJob::Row> BatchJob::fetch(size_t row, DecoderContext& context) {
  if (!setup_->reads->fetch(*group_, row, context)) return std::nullopt;
  const Dataset& dataset = setup_->dataset;
  const uint64_t index = request_.indices[row];
  // Whether an image is replaced must not depend on where its crop falls.
  const bool check_whole_file = setup_->replacer != nullptr;
  const DecodePlan plan = dataset.plan(index, request_.keys[row], check_whole_file);
  const Content content = dataset.images()->content(index, context.bytes.view());
  if (content.encoding != Content::Encoding::kRecord) {
    context.decoding.count(context.bytes.view());
    return Row{content, plan};
  }

  OpenRecord record(content);
  if (const Content* image = record.first_image()) context.decoding.count(image->bytes);
  const bool decodes = setup_->output.images != OutputOptions::Images::kDeferredPictures;
  records_[row] = record.values(dataset.record_plan(index, decodes, check_whole_file));
  const Content* image = record.main_image();
  if (image == nullptr) return std::nullopt;
  if (Bytes own = record.release(); !own.empty()) context.bytes = std::move(own);
  return Row{*image, plan};
}

std::string BatchJob::name(size_t row) const {
  return setup_->dataset.images()->name(request_.indices[row]);
}

std::string BatchJob::repair_hint(size_t row) const {
  return setup_->dataset.images()->repair_hint(request_.indices[row]);
}

void BatchJob::replace(size_t row, const std::exception_ptr& error) {
  if (!setup_->replacer) std::rethrow_exception(error);
  replacements_.add(setup_->replacer->replace(
      setup_->dataset,
      {row, request_.indices[row], request_.keys[row], error, request_.substitutes},
      [&](uint64_t index, ByteView stored) {
        records_[row] = setup_->dataset.decode(
            index, stored, request_.keys[row], [&](Canvas& canvas) { stacker().add(row, canvas); },
            /*check_whole_file=*/true);
      },
      [&] { return is_cancelled(); }));
}

Batch BatchJob::finish() {
  setup_->reads->retire(*group_);
  const Dataset& dataset = setup_->dataset;
  BatchRequest request = request_;
  std::vector<Replacement> replacements = replacements_.apply_to(request);
  ImageStack images =
      stacker().finish([&](size_t row) { return dataset.images()->name(request.indices[row]); });
  Bytes labels = dataset.labels().gather(request.indices);
  return {std::move(request), std::move(images),       stacker().take_samples(),
          std::move(labels),  std::move(replacements), std::move(records_)};
}

ReadJob::ReadJob(std::shared_ptr<ReadAhead> reads, std::shared_ptr<ReadGroup> group)
    : Job(group->rows.size()),
      reads_(std::move(reads)),
      group_(std::move(group)),
      stored_(group_->rows.size()) {}

void ReadJob::process(size_t row, DecoderContext& context) {
  try {
    if (reads_->fetch(*group_, row, context)) stored_[row] = std::move(context.bytes);
  } catch (...) {
    return;  // The process that decodes the row reads it again, and reports the error.
  }
}

StoredRows ReadJob::finish() {
  reads_->retire(*group_);
  return std::move(stored_);
}

}  // namespace stoker

#include "stoker/inspect/inspection.h"

#include <algorithm>
#include <numeric>

#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/decode/decode_record.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/image/decode.h"
#include "stoker/loader/pipeline/decode_stage.h"
#include "stoker/loader/read/read_ahead.h"
#include "stoker/os/cpu_count.h"
#include "stoker/storage/out_of_resources.h"

namespace stoker::inspect {
namespace {

using namespace std::chrono_literals;
using Outcome = ImageFinding::Outcome;

constexpr uint64_t kChunkRows = 64;
constexpr size_t kInspectionReadBudget = size_t{256} << 20;
// One huge image must not keep the other threads waiting.
constexpr uint64_t kOpenRowsPerInspector = 256;

// Consecutive images, so that one request can read them from a shard.
class InspectionJob final : public Job {
 public:
  InspectionJob(std::shared_ptr<ReadAhead> reads, uint64_t first, uint64_t count)
      : Job(count), reads_(std::move(reads)), findings_(count) {
    BatchRequest request;
    request.indices.resize(count);
    std::iota(request.indices.begin(), request.indices.end(), first);
    group_ = reads_->enqueue(request);
  }

  void process(size_t row, DecoderContext& context) override {
    findings_[row] = examine(row, context);
  }

  std::vector<ImageFinding> finish() {
    reads_->retire(*group_);
    return std::move(findings_);
  }

 private:
  ImageFinding examine(size_t row, DecoderContext& context) const {
    const SampleStore& store = reads_->store();
    const uint64_t index = group_->indices[row];
    uint64_t size = 0;
    try {
      if (!reads_->fetch(*group_, row, context)) return {};
      const ByteView bytes = context.bytes.view();
      size = bytes.size();
      const Content content = store.content(index, bytes);
      check_content(content);
      if (content.encoding != Content::Encoding::kRecord) {
        return {Outcome::kSound, {}, size, format_of(bytes), orientation_of(content)};
      }
      const OpenRecord record(content);
      const Content* image = record.first_image();
      if (image == nullptr) return {Outcome::kSound, {}, record.size()};
      return {Outcome::kSound, {}, record.size(), format_of(image->bytes), orientation_of(*image)};
    } catch (const ImageError& error) {
      return {Outcome::kBad, problem_of(bad_image(store.name(index), error, {})), size};
    } catch (const DataError& error) {
      return {Outcome::kBad, problem_of(error), size};
    } catch (const DecoderError& error) {
      return {Outcome::kUnchecked, error.what(), size};
    } catch (const IoError& error) {
      if (is_out_of_resources(error)) throw;
      return {Outcome::kUnreadable, problem_of(error), size};
    } catch (const std::bad_alloc&) {
      throw OutOfMemory::for_image(store.name(index));
    }
  }

  const std::shared_ptr<ReadAhead> reads_;
  std::shared_ptr<ReadGroup> group_;
  std::vector<ImageFinding> findings_;  // each is written by the thread that processes its row
};

}  // namespace

void inspect_images(std::shared_ptr<const SampleStore> store, int threads,
                    const std::function<void(uint64_t, const ImageFinding&)>& on_finding,
                    const std::function<void()>& on_wait) {
  const uint64_t size = store->size();
  const int decoders = threads > 0 ? threads : process_cpus();
  const auto reads = std::make_shared<ReadAhead>(std::move(store), kInspectionReadBudget, nullptr);
  const auto stage =
      std::make_shared<DecodeStage>(1, decoders * kOpenRowsPerInspector, reads->work());
  const auto stop = [&] {
    stage->cancel();
    reads->cancel();
    stage->threads().wait(1s);
    reads->threads().wait(1s);
  };
  try {
    stage->start(decoders);
    for (uint64_t added = 0, done = 0; done < size;) {
      while (added < size && stage->rows_not_open() < reads->policy().rows_ahead()) {
        const uint64_t count = std::min(kChunkRows, size - added);
        stage->push(std::make_shared<InspectionJob>(reads, added, count));
        added += count;
      }
      while (!stage->wait(100ms)) on_wait();
      const auto job = std::static_pointer_cast<InspectionJob>(stage->take());
      for (const ImageFinding& finding : job->finish()) on_finding(done++, finding);
    }
  } catch (...) {
    stop();
    throw;
  }
  stop();
}

}  // namespace stoker::inspect

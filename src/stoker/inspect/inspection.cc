#include "stoker/inspect/inspection.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/out_of_resources.h"
#include "stoker/dataset/store/bad_image.h"
#include "stoker/image/decode.h"
#include "stoker/loader/read/read_ahead.h"
#include "stoker/os/cpu_count.h"

namespace stoker::inspect {
namespace {

using namespace std::chrono_literals;
using Outcome = ImageFinding::Outcome;

constexpr uint64_t kChunkRows = 64;
constexpr size_t kInspectionReadBudget = size_t{256} << 20;
// One huge image must not keep the other threads waiting.
constexpr uint64_t kOpenRowsPerInspector = 256;

// Consecutive images, so that one request can read them from a shard.
struct InspectedChunk {
  std::shared_ptr<ReadGroup> reads;
  std::vector<ImageFinding> findings;  // each is written by the thread that claims its row
  size_t claimed = 0;                  // guarded by Inspection's mutex
  size_t finished = 0;                 // likewise
};

// All that the threads use, since one may be stuck on storage when the caller leaves.
class Inspection {
 public:
  explicit Inspection(std::shared_ptr<const SampleStore> store)
      : reads_(std::make_shared<ReadAhead>(std::move(store), kInspectionReadBudget, nullptr)) {}

  ReadAhead& reads() const { return *reads_; }

  void add(uint64_t first, uint64_t count) {
    BatchRequest request;
    request.indices.resize(count);
    std::iota(request.indices.begin(), request.indices.end(), first);
    const auto chunk = std::make_shared<InspectedChunk>();
    chunk->reads = reads_->enqueue(request);
    chunk->findings.resize(count);
    const std::lock_guard lock(mutex_);
    chunks_.push_back(chunk);
    unclaimed_.push_back(chunk);
    has_work_.notify_all();
  }

  // The oldest chunk's, or none if it is not finished soon.
  std::vector<ImageFinding> take() {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<InspectedChunk> chunk = chunks_.front();
    const auto is_finished = [&] { return chunk->finished == chunk->findings.size(); };
    if (!has_result_.wait_for(lock, 100ms, [&] { return failure_ || is_finished(); })) return {};
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    chunks_.pop_front();
    lock.unlock();
    reads_->retire(*chunk->reads);
    return std::move(chunk->findings);
  }

  void cancel() {
    reads_->cancel();
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    has_work_.notify_all();
  }

  void work() {
    try {
      inspect_until_cancelled();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      has_result_.notify_one();
    }
  }

 private:
  void inspect_until_cancelled() {
    DecoderContext context(*reads_->work());
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [&] { return cancelled_ || !unclaimed_.empty(); });
      if (cancelled_) return;
      const std::shared_ptr<InspectedChunk> chunk = unclaimed_.front();
      const size_t row = chunk->claimed++;
      if (chunk->claimed == chunk->findings.size()) unclaimed_.pop_front();
      lock.unlock();
      chunk->findings[row] = inspect(*chunk->reads, row, context);
      lock.lock();
      if (++chunk->finished == chunk->findings.size()) has_result_.notify_one();
    }
  }

  ImageFinding inspect(ReadGroup& group, size_t row, DecoderContext& context) const {
    const SampleStore& store = reads_->store();
    const uint64_t index = group.indices[row];
    uint64_t size = 0;
    try {
      if (!reads_->fetch(group, row, context)) return {};
      const ByteView bytes = context.bytes.view();
      size = bytes.size();
      const Content content = store.content(index, kMainField, bytes);
      read_and_discard(*open_content(content));
      return {Outcome::kSound, {}, size, format_of(bytes), orientation_of(content)};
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
      throw MemoryShortage::for_image(store.name(index));
    }
  }

  const std::shared_ptr<ReadAhead> reads_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_result_;
  // All guarded by mutex_.
  std::deque<std::shared_ptr<InspectedChunk>> chunks_;
  std::deque<std::shared_ptr<InspectedChunk>> unclaimed_;
  std::exception_ptr failure_;
  bool cancelled_ = false;
};

}  // namespace

void inspect_images(std::shared_ptr<const SampleStore> store, int threads,
                    const std::function<void(uint64_t, const ImageFinding&)>& on_finding,
                    const std::function<void()>& on_wait) {
  const uint64_t size = store->size();
  const auto inspection = std::make_shared<Inspection>(std::move(store));
  const ThreadGroup group;
  const auto stop = [&] {
    inspection->cancel();
    group.wait(1s);
    inspection->reads().threads().wait(1s);
  };
  try {
    const uint64_t decoders =
        group.start_up_to(threads > 0 ? threads : process_cpus(), "stoker-verify",
                          [inspection] { inspection->work(); });
    for (uint64_t added = 0, done = 0; done < size;) {
      const uint64_t ahead =
          decoders * kOpenRowsPerInspector + inspection->reads().policy().rows_ahead();
      while (added < size && added - done < ahead) {
        const uint64_t count = std::min(kChunkRows, size - added);
        inspection->add(added, count);
        added += count;
      }
      const std::vector<ImageFinding> findings = inspection->take();
      if (findings.empty()) on_wait();
      for (const ImageFinding& finding : findings) on_finding(done++, finding);
    }
  } catch (...) {
    stop();
    throw;
  }
  stop();
}

}  // namespace stoker::inspect

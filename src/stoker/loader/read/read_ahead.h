#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "stoker/loader/read/decoder_context.h"
#include "stoker/loader/read/read_plan.h"
#include "stoker/loader/read/read_policy.h"
#include "stoker/loader/stats/work_meter.h"
#include "stoker/os/thread.h"

namespace stoker {

// The first stage of a pipeline. Reads the main field of samples before the decoders need it, in
// order, on as many threads as ReadPolicy wants. A decoder itself reads whatever no reader has
// begun, so it works with no readers too. Any thread may call fetch(); the other methods are for
// one thread at a time, the consumer. Make it with std::make_shared, and cancel it to end its
// threads.
class ReadAhead : public std::enable_shared_from_this<ReadAhead> {
 public:
  // Readers pause while the bytes that are being read or wait for a decoder reach the policy's
  // depth, or `budget` if that is less. A run of neighbours counts until its first image is
  // fetched. `work` may be null.
  ReadAhead(std::shared_ptr<const SampleStore> store, size_t budget,
            std::shared_ptr<WorkMeter> work);

  const SampleStore& store() const { return *store_; }
  const std::shared_ptr<WorkMeter>& work() const { return work_; }
  const ThreadGroup& threads() const { return threads_; }
  // A snapshot of the policy.
  ReadPolicy policy() const;

  std::shared_ptr<ReadGroup> enqueue(const BatchRequest& request, StoredRows stored = {});
  // Forgets a group whose rows have all been fetched. Call it in the order of enqueue().
  void retire(const ReadGroup& group);

  // Says that the request will be enqueued after those expected so far, or unless `is_certain`
  // that it probably will. Readers of slow storage turn to it when they have nothing else to do. A
  // wrong guess changes no result, and wastes at most an eighth of what they have read. An image
  // that is read on a guess or in an earlier pass is checked against its file once it is enqueued.
  void expect(const BatchRequest& request, bool is_certain);
  size_t rows_expected() const;

  // Puts a row's bytes into `context.bytes`, or throws what the store threw. Call it once for each
  // row. Returns false if cancelled. Takes no lock while reads are cheap and quick.
  bool fetch(ReadGroup& group, size_t row, DecoderContext& context);

  // Lets the readers end as they run out of work, between two passes. The next enqueue() starts
  // them again, and drops all expected requests unless its own is among them.
  void park();
  // Says that the next pass begins, after park().
  void resume();
  void cancel();

 private:
  bool fetch_piece(uint64_t index, const ReadGroup::Piece& piece, DecoderContext& context);
  void run_reader();
  // The methods below need mutex_. The first three release it while they wait.
  void read_until_surplus(std::unique_lock<std::mutex>& lock);
  bool await(const Read& read, uint64_t index, DecoderContext& context,
             std::unique_lock<std::mutex>& lock);
  void perform(Read& read, uint64_t index, const RunRead* run, bool is_guess, BlockMeter& meter,
               ReadMeter& reading, std::unique_lock<std::mutex>& lock);
  std::shared_ptr<ReadGroup> take_expected(const BatchRequest& request);
  std::shared_ptr<ReadGroup> group_to_read();
  void make_due(Read& read, uint64_t index);
  bool is_outdated(const Read& read, uint64_t index) const;
  bool may_add_read(int readers) const;
  void start_readers();
  void charge(Read& read, size_t bytes);
  void recycle(Bytes bytes);
  std::condition_variable& arrival_of(const Read& read);

  const std::shared_ptr<const SampleStore> store_;
  const size_t budget_;
  const int most_in_process_;  // reads, of all loaders together
  const std::shared_ptr<WorkMeter> work_;
  const ThreadGroup threads_;
  // Only the consumer uses these two.
  ReadPlanner planner_;
  std::deque<std::shared_ptr<ReadGroup>> unretired_;

  mutable std::mutex mutex_;
  std::condition_variable readable_;
  // There are several, so that a finished read seldom wakes a decoder that waits for another.
  std::array<std::condition_variable, 64> arrivals_;
  // All guarded by mutex_.
  std::deque<std::shared_ptr<ReadGroup>> queue_;
  std::deque<std::shared_ptr<ReadGroup>> expected_;
  ReadPolicy policy_;
  uint64_t pass_ = 1;
  int readers_ = 0;
  int idle_readers_ = 0;
  std::vector<Bytes> spares_;
  size_t spare_bytes_ = 0;
  size_t charged_bytes_ = 0;
  size_t usual_size_ = 1;  // of an image that is read alone
  size_t expected_rows_ = 0;
  size_t guessed_bytes_ = 0;
  uint64_t bytes_read_ = 0;
  bool paused_ = false;
  bool parked_ = false;
  std::atomic<bool> cancelled_ = false;  // which requests read without the mutex
};

}  // namespace stoker

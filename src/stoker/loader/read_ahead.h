#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "stoker/base/thread.h"
#include "stoker/dataset/image_store.h"
#include "stoker/loader/read_policy.h"

namespace stoker {

// Reads images before the decoders need them, in order, on as many threads as ReadPolicy wants. A
// decoder reads for itself whatever no reader has begun, so nothing depends on there being any.
// Any thread may call it. Make it with std::make_shared, and cancel it to end its threads.
class ReadAhead : public std::enable_shared_from_this<ReadAhead> {
 public:
  // The reads of one batch.
  class Group {
   public:
    explicit Group(std::span<const uint64_t> indices);

   private:
    friend ReadAhead;

    struct Read {
      uint64_t index = 0;
      std::atomic<bool> claimed = false;
      // The rest is for a reader's result, and guarded by mutex_.
      bool done = false;
      Bytes bytes;
      std::exception_ptr error;
    };

    std::vector<Read> reads_;
    size_t next_ = 0;  // where readers look; guarded by mutex_
  };

  // What a decoding thread keeps from one fetch to the next.
  struct Desk {
    Bytes bytes;
    BlockMeter meter;
  };

  // Readers pause while `budget` bytes wait for a decoder.
  ReadAhead(std::shared_ptr<const ImageStore> store, size_t budget, ThreadGroup threads);

  void enqueue(std::shared_ptr<Group> group);
  // For each group in turn, once all its rows are fetched.
  void retire(const Group& group);

  // Puts a row's bytes on the desk, or throws what the store threw. Once for each row. False if
  // cancelled. Takes no lock while reads are cheap and quick.
  bool fetch(Group& group, size_t row, Desk& desk);

  void cancel();

 private:
  void read_until_surplus();
  // These need mutex_.
  void start_readers();
  void recycle(Bytes bytes);
  std::condition_variable& arrival_of(const Group::Read& read);

  const std::shared_ptr<const ImageStore> store_;
  const size_t budget_;
  const ThreadGroup threads_;

  std::mutex mutex_;
  std::condition_variable readable_;
  // Several, so that a read wakes the decoder that waits for it and seldom another.
  std::array<std::condition_variable, 64> arrivals_;
  // All guarded by mutex_.
  std::deque<std::shared_ptr<Group>> queue_;
  ReadPolicy policy_;
  int readers_ = 0;
  std::vector<Bytes> spares_;
  size_t spare_bytes_ = 0;
  size_t waiting_bytes_ = 0;
  bool paused_ = false;
  bool cancelled_ = false;
};

}  // namespace stoker

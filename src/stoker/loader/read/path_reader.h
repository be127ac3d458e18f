// Reads ahead for a dataset that chooses its files by itself, from guesses at their paths.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "stoker/loader/read/read_policy.h"
#include "stoker/os/thread.h"
#include "stoker/storage/sample_cache.h"

namespace stoker {

// Only its own threads touch storage, so no method blocks. A wrong guess costs time and nothing
// else. One thread at a time may call it. Make it with std::make_shared, and cancel it to end its
// threads; they also end when they have been idle for a while.
class PathReader : public std::enable_shared_from_this<PathReader> {
 public:
  struct Options {
    // Keeps a copy of each file that is slow to read, unless it lies on `cache_device` already.
    std::shared_ptr<SampleCache> cache = nullptr;
    uint64_t cache_device = 0;
    int processes = 1;  // that share this rank's threads and memory
  };

  struct File {
    Bytes bytes;
    // Any later change to the file changes its stamp, which the user of the bytes must compare.
    FileStamp stamp;
    bool was_cached = false;
    bool was_expected = false;
  };

  struct Request;

  // `files` must outlive the reader's threads.
  PathReader(Options options, ReadOnlyFileSystem& files);

  // Says that the absolute path will probably be taken, after those expected so far, for the batch
  // of that number. The numbers start at 1, and never decrease.
  void expect(std::string path, uint64_t batch);
  // Drops what was expected for the batches before this one.
  void forget_before(uint64_t batch);

  // Says that the work on this batch begins. No file is given out as it was before this moment:
  // what has been read is checked against its server first, many files at a time.
  void begin(uint64_t batch);

  // Puts a file first in line. Null if it was not expected and no cache may have it.
  std::shared_ptr<Request> claim(const std::string& path);
  // True if the request is finished within `limit`.
  bool wait(const Request& request, std::chrono::nanoseconds limit);
  // The result of a finished request. Nothing after any error, and for a file that is too large or
  // has only just changed.
  static std::optional<File> take(Request& request);

  // False once many reads in a row have neither waited for storage nor come from the cache.
  bool is_useful() const;
  void cancel();
  const ThreadGroup& threads() const { return threads_; }

 private:
  using RequestPtr = std::shared_ptr<Request>;

  void run_reader();
  std::optional<File> read(const std::string& path, BlockMeter& meter,
                           Clock::duration& blocked) const;
  // The methods below need mutex_. The first releases it while it waits for storage.
  void read_one(BlockMeter& meter, std::unique_lock<std::mutex>& lock);
  bool is_readable();
  void check_again(const RequestPtr& request);
  void charge(Request& request, size_t bytes);
  void release(Request& request);
  void wake_readers();

  const Options options_;
  ReadOnlyFileSystem& files_;
  const int most_readers_;
  const ThreadGroup threads_;

  mutable std::mutex mutex_;
  std::condition_variable readable_;
  std::condition_variable finished_;
  // All guarded by mutex_.
  std::deque<RequestPtr> expected_;  // and not yet claimed
  std::deque<RequestPtr> unread_;    // may hold requests that have begun or were dropped
  uint64_t batch_ = 0;               // the latest that has begun
  ReadPolicy policy_{false};
  size_t held_bytes_ = 0;
  size_t usual_size_ = size_t{128} << 10;
  int readers_ = 0;
  int busy_readers_ = 0;
  int needless_in_a_row_ = 0;
  bool cancelled_ = false;
};

}  // namespace stoker

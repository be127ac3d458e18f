#include "stoker/loader/read/path_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/storage/read_allowance.h"
#include "stoker/storage/stamp.h"

namespace stoker {
namespace {

// A script may open a larger file only for its header, or for a part.
constexpr uint64_t kLargestGuessedFile = uint64_t{32} << 20;
constexpr size_t kLeastBytesAhead = size_t{8} << 20;
constexpr int kLeastPathReaders = 8;
constexpr int kMostNeedlessReads = 64;
constexpr std::chrono::seconds kReaderIdleLimit{2};

uint64_t key_of_path(const std::string& path) {
  Hasher hasher;
  // Stoker's own datasets keep tiles under the hash of the path alone.
  hasher.add(as_bytes("file:"));
  hasher.add(as_bytes(path));
  return hasher.finish();
}

uint64_t tag_of_file(uint64_t key, const FileStamp& stamp) {
  return hash64(raw_bytes(std::array{key, hash_of(stamp)}));
}

}  // namespace

// Guarded by the reader's mutex until it is finished.
struct PathReader::Request {
  enum class State : uint8_t { kWaiting, kReading, kFinished };

  std::string path;
  uint64_t batch = 0;
  State state = State::kWaiting;
  bool is_claimed = false;
  bool is_dropped = false;
  uint64_t read_in = 0;  // the batch that had begun when it was last read or checked
  size_t charge = 0;     // its part of held_bytes_
  std::optional<File> file = {};
};

PathReader::PathReader(Options options, ReadOnlyFileSystem& files)
    : options_(std::move(options)),
      files_(files),
      most_readers_(affordable_threads(kMostReaders)) {}

void PathReader::expect(std::string path, uint64_t batch) {
  const auto request = std::make_shared<Request>(Request{std::move(path), batch});
  const std::lock_guard lock(mutex_);
  expected_.push_back(request);
  unread_.push_back(request);
  wake_readers();
}

void PathReader::forget_before(uint64_t batch) {
  const std::lock_guard lock(mutex_);
  for (; !expected_.empty() && expected_.front()->batch < batch; expected_.pop_front()) {
    expected_.front()->is_dropped = true;
    release(*expected_.front());
  }
  wake_readers();
}

void PathReader::begin(uint64_t batch) {
  forget_before(batch);
  const std::lock_guard lock(mutex_);
  batch_ = batch;
  const auto end = std::ranges::find_if(expected_, [&](auto& one) { return one->batch > batch; });
  std::for_each(std::make_reverse_iterator(end), expected_.rend(),
                [&](const RequestPtr& request) { check_again(request); });
  wake_readers();
}

std::shared_ptr<PathReader::Request> PathReader::claim(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(expected_, [&](const RequestPtr& one) { return one->path == path; });
  if (found == expected_.end() && options_.cache == nullptr) return nullptr;
  RequestPtr request = found == expected_.end() ? std::make_shared<Request>(Request{path}) : *found;
  if (found != expected_.end()) expected_.erase(found);
  request->is_claimed = true;
  release(*request);
  check_again(request);
  if (request->state == Request::State::kWaiting) unread_.push_front(request);
  wake_readers();
  // With no thread to be had, the caller reads by itself.
  return readers_ == 0 && request->state != Request::State::kFinished ? nullptr : request;
}

bool PathReader::wait(const Request& request, std::chrono::nanoseconds limit) {
  std::unique_lock lock(mutex_);
  const auto is_finished = [&] { return request.state == Request::State::kFinished; };
  return is_finished() || (limit.count() > 0 && finished_.wait_for(lock, limit, is_finished));
}

std::optional<PathReader::File> PathReader::take(Request& request) {
  if (request.file) request.file->was_expected = request.batch > 0;
  return std::move(request.file);
}

bool PathReader::is_useful() const {
  const std::lock_guard lock(mutex_);
  return needless_in_a_row_ < kMostNeedlessReads;
}

void PathReader::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  readable_.notify_all();
}

void PathReader::run_reader() {
  BlockMeter meter;
  std::unique_lock lock(mutex_);
  while (readable_.wait_for(lock, kReaderIdleLimit, [&] { return cancelled_ || is_readable(); }) &&
         !cancelled_) {
    ++busy_readers_;
    read_one(meter, lock);
    --busy_readers_;
  }
  --readers_;
}

void PathReader::read_one(BlockMeter& meter, std::unique_lock<std::mutex>& lock) {
  const RequestPtr request = std::move(unread_.front());
  unread_.pop_front();
  request->state = Request::State::kReading;
  request->read_in = batch_;
  std::optional<File> file = std::exchange(request->file, std::nullopt);
  if (!file) charge(*request, usual_size_);
  wake_readers();

  lock.unlock();
  Clock::duration blocked{};
  bool is_unchanged = false;
  try {
    std::optional<File> earlier = std::exchange(file, std::nullopt);
    is_unchanged =
        earlier && hash_of(files_.current_status(request->path).stamp) == hash_of(earlier->stamp);
    file = is_unchanged ? std::move(earlier) : read(request->path, meter, blocked);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the file's user will meet it
  }
  lock.lock();

  if (!is_unchanged) {
    policy_.record(blocked);
    if (file) usual_size_ = (7 * usual_size_ + file->bytes.size()) / 8;
    needless_in_a_row_ =
        file && (blocked.count() > 0 || file->was_cached) ? 0 : needless_in_a_row_ + 1;
  }
  release(*request);
  charge(*request, file ? file->bytes.size() : 0);
  request->file = std::move(file);
  request->state = Request::State::kFinished;
  if (request->is_claimed || request->batch <= batch_) check_again(request);
  if (request->is_claimed) finished_.notify_all();
}

void PathReader::check_again(const RequestPtr& request) {
  if (request->state != Request::State::kFinished || !request->file || request->read_in == batch_)
    return;
  request->state = Request::State::kWaiting;
  unread_.push_front(request);
}

std::optional<PathReader::File> PathReader::read(const std::string& path, BlockMeter& meter,
                                                 Clock::duration& blocked) const {
  SampleCache* cache = options_.cache.get();
  const uint64_t key = key_of_path(path);
  File file;
  meter.start();
  if (cache != nullptr) {
    const FileStatus status = files_.current_status(path);
    file.stamp = status.stamp;
    file.was_cached = status.kind == FileKind::kFile &&
                      cache->read(cache->find(key), tag_of_file(key, file.stamp), file.bytes);
    if (status.id.device == options_.cache_device) cache = nullptr;
  }
  if (!file.was_cached) {
    const auto opened = files_.open(path);
    file.stamp = opened->stamp();
    if (file.stamp.size > kLargestGuessedFile || !settle(file.stamp)) return std::nullopt;
    file.bytes.reset(file.stamp.size);
    if (opened->read(0, file.bytes.span()) != file.stamp.size) return std::nullopt;
  }
  blocked = meter.stop();
  if (cache != nullptr && !file.was_cached && blocked.count() > 0) {
    cache->put(key, tag_of_file(key, file.stamp), file.bytes.view(), 0);
  }
  return file;
}

bool PathReader::is_readable() {
  while (!unread_.empty() &&
         (unread_.front()->is_dropped || unread_.front()->state != Request::State::kWaiting)) {
    unread_.pop_front();
  }
  if (unread_.empty()) return false;
  const size_t budget = std::max(policy_.bytes_ahead() / options_.processes, kLeastBytesAhead);
  // A check takes no more memory.
  return unread_.front()->is_claimed || unread_.front()->file || held_bytes_ < budget;
}

void PathReader::charge(Request& request, size_t bytes) {
  if (request.is_claimed || request.is_dropped) return;
  request.charge = bytes;
  held_bytes_ += bytes;
}

void PathReader::release(Request& request) { held_bytes_ -= std::exchange(request.charge, 0); }

// Each reader that finds work wakes the next.
void PathReader::wake_readers() {
  if (cancelled_ || !is_readable()) return;
  if (readers_ > busy_readers_) return readable_.notify_one();
  // The readers may all be stuck on wrong guesses.
  const bool is_urgent = !unread_.empty() && unread_.front()->is_claimed;
  const int usual = std::max(policy_.readers() / options_.processes, kLeastPathReaders);
  if (readers_ >= most_readers_ || (readers_ >= usual && !is_urgent)) return;
  if (threads_.try_start("stoker-read", [self = shared_from_this()] { self->run_reader(); })) {
    ++readers_;
  }
}

}  // namespace stoker

#include "stoker/loader/read/read_ahead.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "stoker/dataset/store/cacheable.h"
#include "stoker/dataset/store/store_view.h"
#include "stoker/os/cancellation.h"
#include "stoker/os/thread_allowance.h"
#include "stoker/storage/read_allowance.h"

namespace stoker {
namespace {

constexpr uint64_t kReadPerGuessed = 8;

// Buffers only grow. One that a rare large file has blown up would take the budget of many.
bool is_oversized(const Bytes& bytes) { return bytes.capacity() > 4 * bytes.size() + (256 << 10); }

struct VersionedImage {
  VersionedImage(const SampleStore& store, uint64_t number) {
    const StoredSample image = behind_views(store, number);
    versions = dynamic_cast<const Cacheable*>(image.store);
    index = image.index;
  }

  const Cacheable* versions;  // null if the image lies in no file that could change
  uint64_t index;
};

void read_run(const RunRead& run, Bytes& out) {
  out.reset(run.span.size);
  out.resize(run.span.files->read_span(run.span.shard, run.span.offset, out.span()));
}

// Reads unless `version` says that `bytes` are as the file is now, and then returns false.
bool read_unless_current(const VersionedImage& image, const RunRead* run,
                         std::optional<uint64_t>& version, Bytes& bytes) {
  if (version && version == image.versions->version(image.index)) return false;
  if (run == nullptr) {
    version = image.versions->read_version(image.index, bytes);
  } else {
    version = image.versions->version(image.index);
    read_run(*run, bytes);
  }
  return true;
}

bool claim(Read& read) { return !read.claimed.exchange(true, std::memory_order_relaxed); }

bool is_unread(const std::shared_ptr<ReadGroup>& group) { return group->next < group->rows.size(); }

void mark_repeats(ReadGroup& group, const std::deque<std::shared_ptr<ReadGroup>>& earlier) {
  std::unordered_map<uint64_t, ReadGroup::Row*> rows;
  for (size_t row = 0; row < group.rows.size(); ++row) rows[group.indices[row]] = &group.rows[row];
  for (const std::shared_ptr<ReadGroup>& other : earlier) {
    for (const uint64_t index : other->indices) {
      if (const auto found = rows.find(index); found != rows.end()) found->second->repeats = true;
    }
  }
}

}  // namespace

ReadAhead::ReadAhead(std::shared_ptr<const SampleStore> store, size_t budget,
                     std::shared_ptr<WorkMeter> work)
    : store_(std::move(store)),
      budget_(budget),
      most_in_process_(affordable_threads(std::numeric_limits<int>::max())),
      work_(work ? std::move(work) : std::make_shared<WorkMeter>()),
      planner_(*store_),
      policy_(store_->reads_are_cheap()) {}

ReadPolicy ReadAhead::policy() const {
  const std::lock_guard lock(mutex_);
  return policy_;
}

std::shared_ptr<ReadGroup> ReadAhead::enqueue(const BatchRequest& request, StoredRows stored) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<ReadGroup> group = take_expected(request);
  parked_ = false;
  if (!group) {
    const bool joins_rows = policy_.is_slow();
    lock.unlock();
    group = stored.empty() ? planner_.plan(request, joins_rows)
                           : std::make_shared<ReadGroup>(request.indices);
    for (size_t row = 0; row < stored.size(); ++row) {
      if (!stored[row]) continue;
      Read& read = group->rows[row].alone;
      read.claimed = read.done = true;
      read.read_in = pass_;
      read.bytes = std::move(*stored[row]);
    }
    lock.lock();
  }
  for (size_t row = 0; row < group->rows.size(); ++row) {
    make_due(group->rows[row].read(), group->indices[row]);
  }
  unretired_.push_back(group);
  queue_.push_back(group);
  start_readers();
  const bool wakes = !paused_;
  lock.unlock();
  if (wakes) readable_.notify_all();
  return group;
}

void ReadAhead::retire(const ReadGroup& group) {
  unretired_.pop_front();
  const std::lock_guard lock(mutex_);
  if (!queue_.empty() && queue_.front().get() == &group) queue_.pop_front();
}

void ReadAhead::expect(const BatchRequest& request, bool is_certain) {
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find(expected_, request.indices, &ReadGroup::indices);
  if (known != expected_.end()) {
    (*known)->is_certain |= is_certain;
    return;
  }
  const bool joins_rows = policy_.is_slow();
  lock.unlock();
  std::shared_ptr<ReadGroup> group = planner_.plan(request, joins_rows);
  group->is_certain = is_certain;
  group->was_expected = true;
  mark_repeats(*group, unretired_);
  lock.lock();
  expected_.push_back(std::move(group));
  expected_rows_ += request.size();
  start_readers();
  if (group_to_read()) readable_.notify_all();
}

size_t ReadAhead::rows_expected() const {
  const std::lock_guard lock(mutex_);
  return expected_rows_;
}

std::shared_ptr<ReadGroup> ReadAhead::take_expected(const BatchRequest& request) {
  const auto found = std::ranges::find(expected_, request.indices, &ReadGroup::indices);
  if (found == expected_.end() && !parked_) return nullptr;
  const std::shared_ptr<ReadGroup> wanted = found == expected_.end() ? nullptr : *found;
  while (!expected_.empty()) {
    std::shared_ptr<ReadGroup> group = std::move(expected_.front());
    expected_.pop_front();
    expected_rows_ -= group->rows.size();
    guessed_bytes_ -= group->guessed_bytes;
    if (group == wanted) {
      group->next = 0;  // for the repeats and the checks
      return group;
    }
    for (ReadGroup::Row& row : group->rows) charge(row.read(), 0);
    planner_.forget();
  }
  return nullptr;
}

// Whoever claims an outdated read again compares its version, which takes a short request at most.
void ReadAhead::make_due(Read& read, uint64_t index) {
  read.due_in = pass_;
  if (!read.done || !is_outdated(read, index)) return;  // The reader of one under way sees to it.
  read.claimed = read.done = false;
  charge(read, 0);
}

bool ReadAhead::is_outdated(const Read& read, uint64_t index) const {
  return read.read_in < read.due_in && VersionedImage(*store_, index).versions != nullptr;
}

bool ReadAhead::fetch(ReadGroup& group, size_t row, DecoderContext& context) {
  const CancelRequestsWhen cancellation(&cancelled_);
  const uint64_t index = group.indices[row];
  if (group.rows[row].piece.run) return fetch_piece(index, group.rows[row].piece, context);
  Read& read = group.rows[row].alone;
  if (!claim(read)) {
    std::unique_lock lock(mutex_);
    if (!await(read, index, context, lock)) return false;
    charge(read, 0);
    recycle(std::exchange(context.bytes, std::move(read.bytes)));
    if (!read.error) return true;
    // The user may have mended the file since a guess failed.
    if (!group.was_expected) std::rethrow_exception(std::exchange(read.error, nullptr));
  }

  context.reading.start();
  context.meter.start();
  store_->read(index, context.bytes);
  const Clock::duration blocked = context.meter.stop();
  context.reading.stop(blocked, context.bytes.size(), [&] { return store_->name(index); });
  if (blocked.count() > 0) {
    context.decoding.stall(blocked);
    const std::lock_guard lock(mutex_);
    policy_.record(blocked);
    start_readers();
  }
  return true;
}

bool ReadAhead::fetch_piece(uint64_t index, const ReadGroup::Piece& piece,
                            DecoderContext& context) {
  RunRead& run = *piece.run;
  std::unique_lock lock(mutex_);
  if (claim(run)) {
    const Clock::time_point started = Clock::now();
    perform(run, index, &run, /*is_guess=*/false, context.meter, context.reading, lock);
    context.decoding.stall(Clock::now() - started);
  }
  if (!await(run, index, context, lock)) return false;
  charge(run, 0);
  lock.unlock();

  const bool arrived = piece.offset + piece.size <= run.bytes.size();
  if (arrived) {
    context.bytes.reset(0);
    context.bytes.append(run.bytes.view().subspan(piece.offset, piece.size));
  }
  if (--run.unfetched == 0) {
    lock.lock();
    recycle(std::move(run.bytes));
    lock.unlock();
  }
  // Alone, each image of a failed run gets the outcome that it would have in any other order.
  arrived ? store_->finish_read(index, context.bytes) : store_->read(index, context.bytes);
  return true;
}

bool ReadAhead::await(const Read& read, uint64_t index, DecoderContext& context,
                      std::unique_lock<std::mutex>& lock) {
  if (read.done) return true;
  const Clock::time_point started = Clock::now();
  arrival_of(read).wait(lock, [&] { return read.done || cancelled_; });
  lock.unlock();  // The trace may be written now.
  context.decoding.waited_since(started, [&] { return store_->name(index); });
  lock.lock();
  return read.done;
}

void ReadAhead::park() {
  const std::lock_guard lock(mutex_);
  parked_ = true;
  spares_.clear();
  spare_bytes_ = 0;
  readable_.notify_all();
}

void ReadAhead::resume() {
  const std::lock_guard lock(mutex_);
  ++pass_;
}

void ReadAhead::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  queue_.clear();
  expected_.clear();
  spares_.clear();
  readable_.notify_all();
  for (std::condition_variable& arrival : arrivals_) arrival.notify_all();
}

std::shared_ptr<ReadGroup> ReadAhead::group_to_read() {
  while (!queue_.empty() && !is_unread(queue_.front())) queue_.pop_front();
  if (paused_) return nullptr;
  if (!queue_.empty()) return queue_.front();
  if (!policy_.is_slow()) return nullptr;
  const auto next = std::ranges::find_if(expected_, is_unread);
  if (next == expected_.end()) return nullptr;
  return (*next)->is_certain || guessed_bytes_ < bytes_read_ / kReadPerGuessed ? *next : nullptr;
}

void ReadAhead::run_reader() {
  const CancelRequestsWhen cancellation(&cancelled_);
  std::unique_lock lock(mutex_);
  try {
    read_until_surplus(lock);
  } catch (const std::bad_alloc&) {
    // This reader has left no claimed read unfinished, and the other threads do the work.
    if (!lock) lock.lock();
  }
  --readers_;
}

void ReadAhead::read_until_surplus(std::unique_lock<std::mutex>& lock) {
  lock.unlock();  // Taking a lane may write to the trace.
  BlockMeter meter;
  const WorkMeter::Lane lane(*work_, WorkMeter::Role::kReader);
  ReadMeter reading(*work_, lane);
  lock.lock();
  while (!cancelled_ && readers_ <= policy_.readers()) {
    if (readers_ > kAssuredReaders && threads_are_scarce()) break;
    const std::shared_ptr<ReadGroup> group = group_to_read();
    if (!group) {
      if (parked_) break;
      ++idle_readers_;
      readable_.wait(lock);
      --idle_readers_;
      continue;
    }
    if (!may_add_read(readers_ - 1)) break;
    const ReadInFlight counted;
    const uint64_t index = group->indices[group->next];
    ReadGroup::Row& row = group->rows[group->next++];
    const bool is_early = queue_.empty();
    if ((is_early && row.repeats) || !claim(row.read())) continue;

    const RunRead* run = row.piece.run.get();
    const size_t size = run != nullptr ? run->span.size : usual_size_;
    const bool is_guess = is_early && !group->is_certain;
    if (is_guess) {
      group->guessed_bytes += size;
      guessed_bytes_ += size;
    }
    charge(row.read(), size);
    start_readers();
    perform(row.read(), index, run, is_guess, meter, reading, lock);
  }
}

void ReadAhead::perform(Read& read, uint64_t index, const RunRead* run, bool is_guess,
                        BlockMeter& meter, ReadMeter& reading, std::unique_lock<std::mutex>& lock) {
  read.read_in = is_guess ? 0 : pass_;
  std::optional<uint64_t> version = read.version;
  if (!version) read.versioned_index = index;
  const uint64_t versioned_index = read.versioned_index;
  Bytes bytes = std::move(read.bytes);
  // A spare holds another image, which must not pass for a checked file that is empty.
  if (!version && bytes.empty() && !spares_.empty()) {
    bytes = std::move(spares_.back());
    spares_.pop_back();
    spare_bytes_ -= bytes.capacity();
  }
  lock.unlock();
  std::exception_ptr error;
  bool is_current = false;
  reading.start();
  meter.start();
  try {
    std::optional<VersionedImage> image;
    if (is_guess || version) image.emplace(*store_, versioned_index);
    if (image && image->versions != nullptr) {
      is_current = !read_unless_current(*image, run, version, bytes);
    } else if (run == nullptr) {
      store_->read(index, bytes);
    } else {
      read_run(*run, bytes);
    }
  } catch (...) {
    error = std::current_exception();
    bytes.reset(0);
    version.reset();
  }
  const Clock::duration blocked = meter.stop();
  const size_t moved = is_current ? 0 : bytes.size();
  try {
    reading.stop(blocked, moved, [&] { return store_->name(index); });
  } catch (const std::bad_alloc&) {
    error = std::current_exception();  // A decoder may be waiting for this read.
  }
  lock.lock();

  policy_.record(blocked);
  bytes_read_ += moved;
  if (run == nullptr) {
    usual_size_ = usual_size_ == 1 ? bytes.size() + 1 : (7 * usual_size_ + bytes.size()) / 8 + 1;
  }
  // A read that is no longer charged belongs to a guess that was dropped.
  if (read.charge > 0) charge(read, bytes.capacity());
  read.bytes = std::move(bytes);
  read.version = version;
  if (is_outdated(read, index)) return perform(read, index, run, false, meter, reading, lock);
  read.error = std::move(error);
  read.done = true;
  arrival_of(read).notify_all();
  // This read may have shown that the storage is slow, or earned another guess.
  if (idle_readers_ > 0 && queue_.empty() && group_to_read()) readable_.notify_one();
  start_readers();
}

// Each reader may hold a file open, so the descriptor limit bounds their number.
bool ReadAhead::may_add_read(int readers) const {
  return readers < kAssuredReaders || !ReadInFlight::reach(most_in_process_);
}

// Readers start each other, as a tree, and only while all have work.
void ReadAhead::start_readers() {
  if (cancelled_ || idle_readers_ > 0 || readers_ >= policy_.readers() || !group_to_read()) return;
  if (!may_add_read(readers_)) return;
  try {
    for (const int most = std::min(readers_ + 2, policy_.readers()); readers_ < most; ++readers_) {
      if (!threads_.try_start("stoker-read", [self = shared_from_this()] { self->run_reader(); })) {
        return;
      }
    }
  } catch (const std::bad_alloc&) {
    return;  // The threads that there are do the work.
  }
}

void ReadAhead::charge(Read& read, size_t bytes) {
  charged_bytes_ = charged_bytes_ - std::exchange(read.charge, bytes) + bytes;
  const size_t depth = std::min(budget_, policy_.bytes_ahead());
  if (charged_bytes_ >= depth) {
    paused_ = true;
  } else if (paused_ && charged_bytes_ <= depth / 4 * 3) {
    // Readers resume for many reads, not for each buffer that comes back.
    paused_ = false;
    readable_.notify_all();
    start_readers();
  }
}

void ReadAhead::recycle(Bytes bytes) {
  const size_t depth = std::min(budget_, policy_.bytes_ahead());
  if (is_oversized(bytes) || charged_bytes_ + spare_bytes_ >= depth) return;
  spare_bytes_ += bytes.capacity();
  spares_.push_back(std::move(bytes));
}

std::condition_variable& ReadAhead::arrival_of(const Read& read) {
  return arrivals_[mix64(reinterpret_cast<uintptr_t>(&read)) % arrivals_.size()];
}

}  // namespace stoker

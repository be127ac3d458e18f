#include "stoker/loader/read_ahead.h"

#include <utility>

namespace stoker {
namespace {

// Buffers only grow. One that a rare large file has blown up would take the budget of many.
bool is_oversized(const Bytes& bytes) { return bytes.capacity() > 4 * bytes.size() + (256 << 10); }

}  // namespace

ReadAhead::Group::Group(std::span<const uint64_t> indices) : reads_(indices.size()) {
  for (size_t row = 0; row < indices.size(); ++row) reads_[row].index = indices[row];
}

ReadAhead::ReadAhead(std::shared_ptr<const ImageStore> store, size_t budget, ThreadGroup threads)
    : store_(std::move(store)),
      budget_(budget),
      threads_(std::move(threads)),
      policy_(store_->reads_are_cheap()) {}

void ReadAhead::enqueue(std::shared_ptr<Group> group) {
  std::unique_lock lock(mutex_);
  queue_.push_back(std::move(group));
  start_readers();
  if (paused_) return;
  lock.unlock();
  readable_.notify_all();
}

void ReadAhead::retire(const Group& group) {
  const std::lock_guard lock(mutex_);
  if (!queue_.empty() && queue_.front().get() == &group) queue_.pop_front();
}

bool ReadAhead::fetch(Group& group, size_t row, Desk& desk) {
  Group::Read& read = group.reads_[row];
  if (!read.claimed.exchange(true, std::memory_order_relaxed)) {
    desk.meter.start();
    store_->read(read.index, desk.bytes);
    if (desk.meter.stop()) {
      const std::lock_guard lock(mutex_);
      policy_.record(true);
      start_readers();
    }
    return true;
  }

  std::unique_lock lock(mutex_);
  arrival_of(read).wait(lock, [&] { return read.done || cancelled_; });
  if (!read.done) return false;
  waiting_bytes_ -= read.bytes.capacity();
  recycle(std::exchange(desk.bytes, std::move(read.bytes)));
  // Readers resume for a long run of reads, not for each buffer that comes back.
  if (paused_ && waiting_bytes_ <= budget_ / 4 * 3) {
    paused_ = false;
    readable_.notify_all();
  }
  if (read.error) std::rethrow_exception(std::exchange(read.error, nullptr));
  return true;
}

void ReadAhead::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  queue_.clear();
  spares_.clear();
  readable_.notify_all();
  for (std::condition_variable& arrival : arrivals_) arrival.notify_all();
}

void ReadAhead::read_until_surplus() {
  BlockMeter meter;
  std::unique_lock lock(mutex_);
  while (!cancelled_ && readers_ <= policy_.readers()) {
    if (paused_ || queue_.empty()) {
      readable_.wait(lock);
      continue;
    }
    const std::shared_ptr<Group> group = queue_.front();
    Group::Read& read = group->reads_[group->next_++];
    if (group->next_ == group->reads_.size()) queue_.pop_front();
    if (read.claimed.exchange(true, std::memory_order_relaxed)) continue;

    Bytes bytes;
    if (!spares_.empty()) {
      bytes = std::move(spares_.back());
      spares_.pop_back();
      spare_bytes_ -= bytes.capacity();
    }
    lock.unlock();
    std::exception_ptr error;
    meter.start();
    try {
      store_->read(read.index, bytes);
    } catch (...) {
      error = std::current_exception();
    }
    const bool blocked = meter.stop();
    lock.lock();

    waiting_bytes_ += bytes.capacity();
    paused_ = paused_ || waiting_bytes_ >= budget_;
    read.bytes = std::move(bytes);
    read.error = std::move(error);
    read.done = true;
    arrival_of(read).notify_all();
    policy_.record(blocked);
    start_readers();
  }
  --readers_;
}

void ReadAhead::start_readers() {
  try {
    for (; !cancelled_ && readers_ < policy_.readers(); ++readers_) {
      threads_.start("stoker-read", [self = shared_from_this()] { self->read_until_surplus(); });
    }
  } catch (const IoError&) {
    return;  // The threads that there are do the work.
  }
}

void ReadAhead::recycle(Bytes bytes) {
  if (is_oversized(bytes) || waiting_bytes_ + spare_bytes_ >= budget_) return;
  spare_bytes_ += bytes.capacity();
  spares_.push_back(std::move(bytes));
}

std::condition_variable& ReadAhead::arrival_of(const Group::Read& read) {
  return arrivals_[read.index % arrivals_.size()];
}

}  // namespace stoker

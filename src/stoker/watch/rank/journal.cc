#include "stoker/watch/rank/journal.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "stoker/base/error.h"

namespace stoker::watch {
namespace {

constexpr uint64_t kJournalFormat = 0x02'4c'4e'52'4a'4b'54'53;  // "STKJRNL" and the version

// Positions count bytes from the start, and never wrap.
struct RingHead {
  uint64_t format;
  std::atomic<uint64_t> written;
  std::atomic<uint64_t> beats;
  std::atomic<uint64_t> has_overflowed;
  alignas(64) std::atomic<uint64_t> read;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

RingHead& head_of(const SharedPages& pages) {
  return *reinterpret_cast<RingHead*>(pages.bytes().data());
}
std::span<uint8_t> ring_of(const SharedPages& pages) {
  return pages.bytes().subspan(sizeof(RingHead));
}

void copy_in(std::span<uint8_t> ring, uint64_t& position, ByteView bytes) {
  const size_t start = position & (ring.size() - 1);
  const size_t first = std::min(bytes.size(), ring.size() - start);
  std::ranges::copy(bytes.first(first), ring.data() + start);
  std::ranges::copy(bytes.subspan(first), ring.data());
  position += bytes.size();
}

void copy_out(ByteView ring, uint64_t& position, std::span<uint8_t> bytes) {
  const size_t start = position & (ring.size() - 1);
  const size_t first = std::min(bytes.size(), ring.size() - start);
  std::ranges::copy(ring.subspan(start, first), bytes.data());
  std::ranges::copy(ring.first(bytes.size() - first), bytes.data() + first);
  position += bytes.size();
}

// The number that Python's threading.get_ident() gives.
uint64_t this_thread() { return std::bit_cast<uint64_t>(pthread_self()); }

}  // namespace

Journal::Journal(size_t size)
    : memory_(make_shared_memory(sizeof(RingHead) + size)), pages_(memory_) {
  ensure(std::has_single_bit(size), "a journal's size is no power of two");
  head_of(pages_).format = kJournalFormat;
}

void Journal::append(EventType type, uint64_t number, ByteView body, ByteView more) {
  RingHead& head = head_of(pages_);
  const std::span<uint8_t> ring = ring_of(pages_);
  const size_t size = body.size() + more.size();
  uint64_t position = head.written.load(std::memory_order_relaxed);
  if (head.has_overflowed.load(std::memory_order_relaxed) != 0) return;
  if (position + sizeof(Event) + size - head.read.load(std::memory_order_acquire) > ring.size()) {
    head.has_overflowed = 1;
    return;
  }
  copy_in(ring, position,
          bytes_of(Event{type, 0, static_cast<uint32_t>(size), number, this_thread()}));
  copy_in(ring, position, body);
  copy_in(ring, position, more);
  head.written.store(position, std::memory_order_release);
}

void Journal::write(EventType type, uint64_t number, ByteView body, ByteView more) {
  const std::lock_guard lock(mutex_);
  append(type, number, body, more);
}

uint64_t Journal::call(const CallRecord& record) {
  const std::lock_guard lock(mutex_);
  append(EventType::kCall, ++calls_, bytes_of(record), {});
  return calls_;
}

uint64_t Journal::latest_call() {
  const std::lock_guard lock(mutex_);
  return calls_;
}

uint32_t Journal::intern(std::string_view text) {
  constexpr size_t kMostTexts = 1 << 16;
  if (text.empty()) return 0;
  const std::lock_guard lock(mutex_);
  if (const auto found = texts_.find(text); found != texts_.end()) return found->second;
  if (texts_.size() == kMostTexts) {
    append(EventType::kBlind, 0, as_bytes("it has too many groups, threads or call sites"), {});
    return 0;
  }
  const auto number = static_cast<uint32_t>(texts_.size() + 1);
  texts_.emplace(text, number);
  append(EventType::kText, number, as_bytes(text), {});
  return number;
}

void Journal::beat() { ++head_of(pages_).beats; }

JournalReader::JournalReader(const Descriptor& memory) : pages_(memory) {
  if (pages_.bytes().size() <= sizeof(RingHead) || head_of(pages_).format != kJournalFormat ||
      !std::has_single_bit(ring_of(pages_).size())) {
    throw DataError("its Python has another release of Stoker than the command");
  }
}

void JournalReader::read(const std::function<void(const Event&, ByteView)>& take) {
  RingHead& head = head_of(pages_);
  const ByteView ring = ring_of(pages_);
  const uint64_t end = head.written.load(std::memory_order_acquire);
  const auto expect = [&](uint64_t size) {
    if (end - position_ > ring.size() || end - position_ < size) {
      throw DataError("its journal is damaged");
    }
  };
  while (position_ != end) {
    Event event;
    expect(sizeof event);
    copy_out(ring, position_, {reinterpret_cast<uint8_t*>(&event), sizeof event});
    expect(event.body_size);
    body_.reset(event.body_size);
    copy_out(ring, position_, body_.span());
    take(event, body_.view());
  }
  head.read.store(position_, std::memory_order_release);
  if (head.has_overflowed != 0) throw DataError("its supervisor fell too far behind");
}

uint64_t JournalReader::beats() const { return head_of(pages_).beats; }

}  // namespace stoker::watch

#include "stoker/loader/workers/worker_port.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "stoker/os/process.h"

namespace stoker {
namespace {

// Up to a sixteenth more, so that batches of slightly different sizes share segments.
size_t capacity_for(size_t size) {
  return round_up(std::max<size_t>(size, 1), std::max<size_t>(std::bit_floor(size) / 16, 4096));
}

}  // namespace

bool WorkerPort::has_message() {
  collect();
  return !messages_.empty();
}

std::optional<WorkerPort::Message> WorkerPort::receive() {
  while (!has_message() && !channel_.at_end()) wait();
  if (channel_.at_end()) return std::nullopt;
  Message message = std::move(messages_.front());
  messages_.pop_front();
  return message;
}

bool WorkerPort::work_on(uint64_t ticket, int64_t row) {
  WorkerBoard& board = WorkerBoard::in(*board_);
  board.ticket.store(ticket, std::memory_order_relaxed);
  board.row.store(row, std::memory_order_relaxed);
  return ticket >= board.first_wanted.load(std::memory_order_relaxed);
}

std::shared_ptr<SharedPages> WorkerPort::allocate(size_t size) {
  return idle_segment(size)->second.pages;
}

void WorkerPort::reply(uint64_t ticket, ByteView body, std::span<const ByteView> parts) {
  std::vector<PartPlace> places;
  std::vector<std::shared_ptr<SharedPages>> in_use;
  for (const ByteView part : parts) {
    places.push_back(place(part));
    in_use.push_back(segments_.at(places.back().segment).pages);
  }
  if (!places.empty()) {
    channel_.send(kPartsFrame, ticket, raw_rows(places));
    for (const PartPlace& each : places) segments_.at(each.segment).lent = true;
  }
  work_on(0, 0);
  channel_.send(kReplyFrame, ticket, body);

  ++replies_;
  for (auto next = segments_.begin(); next != segments_.end();) {
    const auto segment = next++;
    if (segment->second.is_idle() && replies_ - segment->second.last_use > kIdleReplies) {
      forget(segment);
    }
  }
  while (!channel_.flush() && !channel_.at_end()) {
    wait();
    collect();
  }
}

void WorkerPort::collect() {
  channel_.flush();
  while (std::optional<Frame> frame = channel_.receive()) {
    if (frame->kind == kBoardFrame) {
      board_ = std::make_unique<SharedPages>(frame->attachment);
    } else if (frame->kind == kReuseFrame) {
      segments_.at(frame->tag).lent = false;
    } else if (frame->kind == kDiscardFrame) {
      forget(segments_.find(frame->tag));
    } else {
      messages_.push_back({frame->tag, std::move(frame->body)});
    }
  }
}

void WorkerPort::wait() {
  pollfd interest = channel_.interest();
  wait_for_events({&interest, 1}, std::chrono::hours(1));
}

// Always the first that fits, so that spare segments fall out of use.
WorkerPort::Segments::iterator WorkerPort::idle_segment(size_t size) {
  collect();
  const size_t capacity = capacity_for(size);
  auto found = std::ranges::find_if(segments_, [&](const Segments::value_type& entry) {
    const size_t has = entry.second.pages->bytes().size();
    return entry.second.is_idle() && has >= size && has <= 2 * capacity;
  });
  if (found == segments_.end()) {
    Descriptor memory = make_shared_memory(capacity);
    Segment fresh{std::make_shared<SharedPages>(memory, SharedPages::Faults::kUpFront)};
    found = segments_.emplace(next_segment_++, std::move(fresh)).first;
    channel_.send(kSegmentFrame, found->first, {}, std::move(memory));
  }
  found->second.last_use = replies_;
  return found;
}

PartPlace WorkerPort::place(ByteView part) {
  for (const auto& [number, segment] : segments_) {
    const std::span<uint8_t> bytes = segment.pages->bytes();
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes.data());
    // A small view, such as a column of labels, should not keep a whole batch from being reused.
    if (!segment.lent && offset < bytes.size() && part.size() >= bytes.size() / 4) {
      return {number, offset, part.size()};
    }
  }
  const auto segment = idle_segment(part.size());
  std::ranges::copy(part, segment->second.pages->bytes().data());
  return {segment->first, 0, part.size()};
}

void WorkerPort::forget(Segments::iterator segment) {
  channel_.send(kForgetFrame, segment->first);
  segments_.erase(segment);
}

}  // namespace stoker

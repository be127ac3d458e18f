#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "stoker/loader/workers/worker_protocol.h"
#include "stoker/net/channel.h"

namespace stoker {

// A worker's end of its connection to a WorkerPool. One thread at a time may call it. Its waits end
// when the pool stops. Whatever sends or receives throws IoError.
class WorkerPort {
 public:
  // A segment that so many replies in a row have not needed goes back to the system.
  static constexpr uint64_t kIdleReplies = 16;

  struct Message {
    uint64_t ticket = 0;  // 0 for a notice
    Bytes body;
  };

  explicit WorkerPort(Descriptor socket) : channel_(std::move(socket)) {}

  bool has_message();
  // Waits for the next message. Returns nothing once the pool has stopped.
  std::optional<Message> receive();

  // Records the task and row that the worker is on, in case it dies. Returns false if nobody waits
  // for that task any more. A message must have been received first.
  bool work_on(uint64_t ticket, int64_t row);

  // Returns shared memory of at least `size` bytes, which reply() sends without a copy.
  std::shared_ptr<SharedPages> allocate(size_t size);
  // Answers a task. `body` goes through the socket, and each part through shared memory.
  void reply(uint64_t ticket, ByteView body, std::span<const ByteView> parts);

 private:
  struct Segment {
    bool is_idle() const { return !lent && pages.use_count() == 1; }

    std::shared_ptr<SharedPages> pages;
    bool lent = false;
    uint64_t last_use = 0;  // in replies
  };
  using Segments = std::map<uint64_t, Segment>;

  void collect();
  void wait();
  Segments::iterator idle_segment(size_t size);
  PartPlace place(ByteView part);
  void forget(Segments::iterator segment);

  Channel channel_;
  std::unique_ptr<SharedPages> board_;
  std::deque<Message> messages_;
  Segments segments_;
  uint64_t next_segment_ = 0;
  uint64_t replies_ = 0;
};

}  // namespace stoker

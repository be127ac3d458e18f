#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "stoker/loader/workers/worker_protocol.h"
#include "stoker/net/channel.h"
#include "stoker/os/process.h"

namespace stoker {

// Writable bytes that stay valid while `owner` lives. Any thread may drop it.
struct ReplyPart {
  std::span<uint8_t> bytes;
  std::shared_ptr<void> owner;
};

// A worker's answer to a task. It may outlive the worker and the pool.
struct Reply {
  Bytes body;
  std::vector<ReplyPart> parts;
};

// The trainer's end of its connection to one worker. No call blocks. One thread at a time may call
// it. Whatever sends or receives throws IoError.
class WorkerLink {
 public:
  // A user who keeps more than this many of a worker's reply parts gets copies, because a process
  // can have only so many memory mappings.
  static constexpr size_t kMostLoans = 256;

  WorkerLink(pid_t process, Descriptor socket);

  const Process& process() const { return process_; }
  Channel& channel() { return channel_; }
  const WorkerBoard& board() const { return WorkerBoard::in(*board_); }

  // Sends what is queued, tells the worker which segments are free again, and collects replies.
  void exchange();
  bool has_reply() const { return !replies_.empty(); }
  Reply take_reply();
  // Drops the replies to earlier tasks, also those yet to come.
  void want_only_from(uint64_t ticket);

 private:
  struct Loan {
    uint64_t segment = 0;
    uint64_t forks_before = 0;
    std::shared_ptr<std::atomic<bool>> returned;
  };

  void accept(Frame frame);
  std::vector<ReplyPart> borrow(ByteView places);
  std::shared_ptr<void> borrow_segment(uint64_t segment);
  void return_loans();

  Process process_;
  Channel channel_;
  std::unique_ptr<SharedPages> board_;
  std::map<uint64_t, std::shared_ptr<SharedPages>> segments_;
  std::vector<Loan> loans_;
  std::vector<ReplyPart> next_parts_;
  std::deque<Reply> replies_;
};

}  // namespace stoker

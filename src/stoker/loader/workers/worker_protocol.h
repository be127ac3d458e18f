// What a WorkerPool and its WorkerPorts tell each other. Both ends are always the same build.
#pragma once

#include <atomic>
#include <cstdint>

#include "stoker/os/shared_pages.h"

namespace stoker {

enum WorkerFrame : uint32_t {
  // To the worker.
  kBoardFrame,    // the first frame; the WorkerBoard is attached
  kNoticeFrame,   // gets no reply
  kTaskFrame,     // the tag is its ticket
  kReuseFrame,    // the trainer is done with the segment that the tag numbers
  kDiscardFrame,  // the same, but a forked process may still read it
  // To the trainer.
  kSegmentFrame,  // attached, and numbered by the tag
  kForgetFrame,   // that segment will not be used again
  kPartsFrame,    // the PartPlaces of the next reply
  kReplyFrame,    // the tag is its task's ticket
};

struct PartPlace {
  uint64_t segment = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Shared memory, which a worker can read in mid-task and the trainer after the worker's death.
struct WorkerBoard {
  static WorkerBoard& in(const SharedPages& pages) {
    return *reinterpret_cast<WorkerBoard*>(pages.bytes().data());
  }

  // The trainer writes this. Nobody waits for the tasks before it.
  std::atomic<uint64_t> first_wanted;
  // The worker writes these. Tickets count from 1, so 0 means between tasks. The row is -1 until
  // the worker first writes it.
  std::atomic<uint64_t> ticket;
  std::atomic<int64_t> row;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free);

}  // namespace stoker

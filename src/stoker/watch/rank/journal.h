// What a rank does, as a ring of events in memory that it shares with its supervisor. The rank only
// appends, so the ring can be read while the rank holds the GIL, is stopped or is dead.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/base/bytes.h"
#include "stoker/os/shared_pages.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

enum class EventType : uint16_t {
  // The events up to kFail concern the operation `number`. Each comment starts with the event's
  // body, if it has one.
  kCall,  // CallRecord. The thread waits until the call has returned.
  // The call has returned, and the operation is posted.
  kReturn,
  // Like kReturn, and the device's stream waits for the operation.
  kSyncReturn,
  kWithdraw,  // The call has failed, and has posted nothing.
  kWait,      // A uint32_t that is 1 on the main thread.
  kTimedWait,
  kWaitOver,  // On a device the operation goes on.
  kDone,
  kFail,

  kText,    // The text that `number` stands for.
  kJoin,    // Place, then the world's name. `number` is the site.
  kJoined,  // Place. `number` is the framework's name.
  kLeave,
  kGroup,     // GroupRecord, then RankList::Run each.
  kBacklog,   // BacklogRecord
  kUncount,   // The group `number` has operations that are not recorded.
  kThreads,   // ThreadRecord each.
  kBlind,     // The reason.
  kBatch,     // BatchRecord. `number` is the site at which the pass began.
  kBackward,  // A backward pass begins. `number` is 1 under DDP's no_sync().
  kNewGroup,  // new_group is called, by a member or not.
};

struct Event {
  EventType type = EventType::kLeave;
  uint16_t unused = 0;
  uint32_t body_size = 0;
  uint64_t number = 0;
  uint64_t thread = 0;
};

// A text is given by the number that Journal::intern() returned, or 0 for none. Groups count from 0
// in each world. A site's text is the user's file and line, and may go on with the fields of an
// Origin, each after a zero byte: `through`, `guard` and `purpose`, and for each loop its site and
// its two flags as digits.
struct CallRecord {
  int64_t elements = -1;
  uint64_t stream = 0;
  uint32_t group = 0;
  uint32_t kind = 0;
  uint32_t dtype = 0;
  uint32_t site = 0;
  int32_t peer = -1;  // a place in the group
  int32_t tag = 0;
  int32_t reduce_op = -1;
  uint32_t by_main_thread = 0;
  uint32_t label = 0;
  uint32_t unused = 0;
};

// Says how many batches a loader's pass has given, and whether those are all.
struct BatchRecord {
  uint32_t position = 0;
  uint32_t is_last = 0;
};

struct GroupRecord {
  uint32_t name = 0;
  uint32_t backend = 0;
  uint32_t on_device = 0;
};

// Says that of the group's operations up to `latest`, the device has ended all but the last
// `count`.
struct BacklogRecord {
  static constexpr uint32_t kUnknown = UINT32_MAX;  // as a count

  uint64_t latest = 0;
  uint32_t group = 0;
  uint32_t count = 0;
};

enum class ThreadKind : uint32_t {
  kHarmless,  // it runs only code that never communicates
  kFree,
  kInTorch,  // its innermost frame is one in which torch may wait for operations
};

struct ThreadRecord {
  uint64_t thread = 0;
  uint32_t name = 0;
  ThreadKind kind = ThreadKind::kFree;
};

// Writes a rank's journal. Any thread may call it, and no call waits for the supervisor: if the
// supervisor falls a whole ring behind, the journal ends there.
class Journal {
 public:
  static constexpr size_t kDefaultSize = size_t{8} << 20;

  // `size` is a power of two. Throws IoError.
  explicit Journal(size_t size = kDefaultSize);

  const Descriptor& memory() const { return memory_; }

  void write(EventType type, uint64_t number = 0, ByteView body = {}, ByteView more = {});
  // Returns the operation's number. They rise from 1.
  uint64_t call(const CallRecord& record);
  uint64_t latest_call();
  uint32_t intern(std::string_view text);
  // Counts a heartbeat, which shows the supervisor that Python threads can still get the GIL.
  void beat();

 private:
  void append(EventType type, uint64_t number, ByteView body, ByteView more);

  const Descriptor memory_;
  const SharedPages pages_;
  std::mutex mutex_;
  // Guarded by mutex_, as is the ring.
  uint64_t calls_ = 0;
  std::map<std::string, uint32_t, std::less<>> texts_;
};

// Reads a rank's journal in the supervisor. It trusts nothing in the shared memory.
class JournalReader {
 public:
  // Throws IoError, and DataError for a journal of another release.
  explicit JournalReader(const Descriptor& memory);

  // Gives each new event to `take`. Throws DataError if the journal is damaged or has overflowed.
  void read(const std::function<void(const Event&, ByteView body)>& take);
  uint64_t beats() const;

 private:
  const SharedPages pages_;
  uint64_t position_ = 0;
  Bytes body_;
};

template <class T>
ByteView bytes_of(const T& record) {
  static_assert(std::has_unique_object_representations_v<T>);
  return raw_bytes(record);
}

}  // namespace stoker::watch

#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "stoker/watch/rank/itinerary.h"
#include "stoker/watch/rank/journal.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::watch {

// Follows a rank's journal and keeps its state. Times are on any one clock.
class RankTracker {
 public:
  // Throws DataError if the event makes no sense.
  void apply(const Event& event, ByteView body, Millis now);
  // Stops following the rank's operations, of which nothing is known from here on.
  void go_blind(std::string reason);

  Role role() const { return role_; }
  const std::string& blindness() const { return blindness_; }
  std::optional<Millis> left_at() const { return left_at_; }
  Millis changed_at() const { return changed_at_; }

  // Sets the fields that the journal tells of. `state.life` must be set.
  void describe(ProcessState& state, Millis now) const;

 private:
  struct Past {
    CallRecord record;
    Millis time;
    uint32_t backwards;
  };
  struct GroupBackend {
    GroupState state;  // without history and messages
    std::deque<Past> history;
    std::map<std::pair<int32_t, int32_t>, MessageCount> messages;
  };
  struct OpenOperation {
    CallRecord record;
    uint64_t number = 0;
    Wait wait = Wait::kNone;
    uint64_t waiter = 0;
    bool in_call = true;
    // If set, the device's stream waits for this operation before any with a higher number.
    std::optional<uint64_t> blocks_after{};
  };

  const std::string& text(uint64_t number) const;
  void join(Place place, Millis now);
  void add_group(ByteView body);
  void begin(const Event& event, CallRecord record, Millis now);
  void withdraw(const OpenOperation& open);
  void change(const Event& event, ByteView body);
  // Closes the operations that the device has finished. True if there were any.
  bool end_on_device(const BacklogRecord& backlog);
  void describe_threads(ProcessState& state) const;

  std::vector<std::string> texts_{""};
  Role role_ = Role::kOutside;
  Place place_;
  std::string world_;
  std::string join_site_;
  std::string framework_;
  std::string blindness_;
  Millis joined_at_{};
  Millis changed_at_{};
  std::optional<Millis> left_at_;

  std::vector<GroupBackend> backends_;
  std::map<uint64_t, OpenOperation> open_;
  std::optional<OpenOperation> last_failed_;
  std::optional<CallRecord> last_call_;
  uint64_t latest_ = 0;
  std::set<uint64_t> streams_;
  Itinerary itinerary_;
  std::set<std::pair<uint32_t, uint32_t>> noted_;  // the sites and labels that it has had
  uint32_t backwards_ = 0;
  bool was_unsynced_ = false;
  uint32_t groups_made_ = 0;

  std::set<uint64_t> communicators_;
  std::optional<std::vector<ThreadRecord>> threads_;
};

}  // namespace stoker::watch

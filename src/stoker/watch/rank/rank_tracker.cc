#include "stoker/watch/rank/rank_tracker.h"

#include <algorithm>
#include <tuple>

#include "stoker/base/error.h"

namespace stoker::watch {
namespace {

using namespace std::chrono_literals;

// Members are compared over what their histories share, so these must outlast the time between the
// moments at which two of them are seen.
constexpr Millis kHistorySpan = 5s;
constexpr size_t kShortestHistory = 32;
constexpr size_t kLongestHistory = 16384;
// A call that fails on its arguments has done so by then.
constexpr Millis kCallSettles = 1s;
constexpr size_t kMostBackends = 4096;
constexpr size_t kMostMessageCounts = 1024;
constexpr size_t kMostOpen = 1 << 16;
// Of a group whose operations are not seen to end, this many are kept.
constexpr uint32_t kKeptUnseen = 64;

void require_sense(bool is_sound) {
  if (!is_sound) throw DataError("its journal is damaged");
}

template <class T>
T take_record(ByteView& body) {
  require_sense(body.size() >= sizeof(T));
  const T value = load<T>(body.data());
  body = body.subspan(sizeof(T));
  return value;
}

template <class T>
std::vector<T> take_records(ByteView body) {
  std::vector<T> values;
  while (!body.empty()) values.push_back(take_record<T>(body));
  return values;
}

OpKind kind_of(const CallRecord& record) { return static_cast<OpKind>(record.kind); }

uint64_t& counter_of(MessageCount& count, const CallRecord& record) {
  return kind_of(record) == OpKind::kSend ? count.sent : count.received;
}

}  // namespace

const std::string& RankTracker::text(uint64_t number) const {
  require_sense(number < texts_.size());
  return texts_[number];
}

void RankTracker::go_blind(std::string reason) {
  if (blindness_.empty()) blindness_ = std::move(reason);
  backends_.clear();
  open_.clear();
  last_failed_.reset();
}

void RankTracker::apply(const Event& event, ByteView body, Millis now) {
  const bool is_followed = blindness_.empty() && role_ >= Role::kMember;
  switch (event.type) {
    case EventType::kText:
      require_sense(event.number == texts_.size());
      texts_.emplace_back(as_text(body));
      return;
    case EventType::kThreads: {
      std::vector<ThreadRecord> threads = take_records<ThreadRecord>(body);
      for (const ThreadRecord& thread : threads) require_sense(thread.name < texts_.size());
      threads_ = std::move(threads);
      return;
    }
    case EventType::kBatch:
      itinerary_.note_batch(text(event.number), take_record<BatchRecord>(body));
      return;
    case EventType::kBackward:
      ++backwards_;
      was_unsynced_ = event.number != 0;
      return;
    case EventType::kNewGroup:
      ++groups_made_;
      return;
    case EventType::kBacklog:
      if (!is_followed || !end_on_device(take_record<BacklogRecord>(body))) return;
      break;
    case EventType::kJoin:
      join(take_record<Place>(body), now);
      world_ = as_text(body);
      join_site_ = site_in(text(event.number));
      break;
    case EventType::kJoined:
      require_sense(role_ == Role::kJoining);
      join(take_record<Place>(body), joined_at_);
      role_ = Role::kMember;
      framework_ = text(event.number);
      break;
    case EventType::kLeave:
      // A rank that fails to join may try again.
      if (role_ == Role::kMember) std::tie(role_, left_at_) = std::pair(Role::kLeft, now);
      if (role_ == Role::kJoining) role_ = Role::kOutside;
      break;
    case EventType::kBlind:
      go_blind(std::string(as_text(body)));
      break;
    case EventType::kGroup:
      if (is_followed) add_group(body);
      break;
    case EventType::kUncount:
      if (event.number >= backends_.size()) return;
      backends_[event.number].state.counts_collectives = false;
      backends_[event.number].state.counts_messages = false;
      break;
    case EventType::kCall:
      if (is_followed) begin(event, take_record<CallRecord>(body), now);
      break;
    default:
      require_sense(event.type <= EventType::kFail);
      if (!open_.contains(event.number)) return;
      change(event, body);
  }
  changed_at_ = now;
  threads_.reset();
}

void RankTracker::join(Place place, Millis now) {
  require_sense(place.is_valid());
  role_ = Role::kJoining;
  place_ = place;
  joined_at_ = now;
  left_at_.reset();
  backends_.clear();
  open_.clear();
  last_failed_.reset();
  last_call_.reset();
  groups_made_ = 0;
}

void RankTracker::add_group(ByteView body) {
  if (backends_.size() == kMostBackends) return go_blind("it has too many groups");
  const auto record = take_record<GroupRecord>(body);
  GroupState state{.name = text(record.name),
                   .backend = text(record.backend),
                   .members = {take_records<RankList::Run>(body)},
                   .on_device = record.on_device != 0};
  require_sense(state.members.lies_within(place_.world_size));
  backends_.push_back({std::move(state), {}, {}});
}

void RankTracker::begin(const Event& event, CallRecord record, Millis now) {
  require_sense(record.group < backends_.size() &&
                record.kind <= static_cast<uint32_t>(OpKind::kStoreWait));
  require_sense(record.dtype < texts_.size() && record.site < texts_.size() &&
                record.label < texts_.size());
  if (open_.size() == kMostOpen) return go_blind("it has too many operations under way");
  GroupBackend& backend = backends_[record.group];
  record.peer = backend.state.members.at(record.peer);
  OpenOperation open{record, 0, Wait::kBlocking, event.thread};
  if (kind_of(record) == OpKind::kStoreWait || kind_of(record) == OpKind::kMonitoredBarrier) {
    open.wait = Wait::kTimed;
  }

  if (is_collective(kind_of(record))) {
    open.number = backend.state.collectives++;
    backend.history.push_back({record, now, backwards_});
    while (backend.history.size() > kLongestHistory ||
           (backend.history.size() > kShortestHistory &&
            backend.history[0].time + kHistorySpan < now)) {
      backend.history.pop_front();
    }
  } else if (kind_of(record) != OpKind::kStoreWait && backend.state.counts_messages) {
    MessageCount& count = backend.messages[{record.peer, record.tag}];
    count.peer = record.peer;
    count.tag = record.tag;
    open.number = counter_of(count, record)++;
    if (backend.messages.size() > kMostMessageCounts + 2 * backend.state.members.size()) {
      backend.state.counts_messages = false;
      backend.messages.clear();
    }
  }
  if (backend.state.on_device && streams_.size() < 2) streams_.insert(record.stream);
  if (communicators_.size() < kMostOpen) communicators_.insert(event.thread);
  if (noted_.emplace(record.site, record.label).second) {
    itinerary_.note_call(texts_[record.site], texts_[record.label]);
  }
  latest_ = event.number;
  last_call_ = record;
  open_[event.number] = open;
}

void RankTracker::withdraw(const OpenOperation& open) {
  GroupBackend& backend = backends_[open.record.group];
  if (is_collective(kind_of(open.record))) {
    if (open.number + 1 == backend.state.collectives && !backend.history.empty()) {
      --backend.state.collectives;
      backend.history.pop_back();
    } else {
      backend.state.counts_collectives = false;
    }
  } else if (const auto found = backend.messages.find({open.record.peer, open.record.tag});
             found != backend.messages.end() && kind_of(open.record) != OpKind::kStoreWait) {
    uint64_t& counter = counter_of(found->second, open.record);
    backend.state.counts_messages = backend.state.counts_messages && open.number + 1 == counter;
    counter = open.number;
  }
}

void RankTracker::change(const Event& event, ByteView body) {
  OpenOperation& open = open_[event.number];
  const bool on_device = backends_[open.record.group].state.on_device;
  switch (event.type) {
    case EventType::kSyncReturn:
      open.blocks_after = latest_;
      [[fallthrough]];
    case EventType::kReturn:
      open.in_call = false;
      open.wait = Wait::kNone;
      return;
    case EventType::kWait:
    case EventType::kTimedWait:
      open.wait = event.type == EventType::kWait ? Wait::kBlocking : Wait::kTimed;
      open.waiter = event.thread;
      open.record.by_main_thread = take_record<uint32_t>(body);
      if (communicators_.size() < kMostOpen) communicators_.insert(event.thread);
      return;
    case EventType::kWaitOver:
      if (!on_device) break;
      open.wait = Wait::kNone;
      if (!open.blocks_after) open.blocks_after = latest_;
      return;
    case EventType::kWithdraw:
      withdraw(open);
      break;
    case EventType::kFail:
      last_failed_ = open;
      last_failed_->wait = Wait::kFailed;
      last_failed_->in_call = false;
      open_.erase(event.number);
      return;
    default:
      break;
  }
  // A wait has succeeded, so the rank has recovered from any earlier failure.
  if (event.type == EventType::kWaitOver) last_failed_.reset();
  open_.erase(event.number);
}

// A call that has not returned may be among those counted: NCCL's barrier waits inside the call.
bool RankTracker::end_on_device(const BacklogRecord& backlog) {
  if (backlog.group >= backends_.size()) return false;
  const bool is_known = backlog.count != BacklogRecord::kUnknown;
  backends_[backlog.group].state.sees_ends = is_known;
  std::vector<uint64_t> ended;
  for (const auto& [number, open] : open_) {
    if (number <= backlog.latest && open.record.group == backlog.group) ended.push_back(number);
  }
  ended.resize(ended.size() -
               std::min<size_t>(ended.size(), is_known ? backlog.count : kKeptUnseen));
  std::erase_if(ended, [&](uint64_t number) { return open_[number].in_call; });
  for (const uint64_t number : ended) open_.erase(number);
  return !ended.empty();
}

void RankTracker::describe_threads(ProcessState& state) const {
  state.knows_threads = threads_.has_value();
  if (!threads_) return;
  std::set<uint64_t> waiters;
  for (const auto& [number, open] : open_) {
    if (open.wait != Wait::kNone) waiters.insert(open.waiter);
  }
  for (const ThreadRecord& thread : *threads_) {
    if (waiters.contains(thread.thread)) continue;
    if (thread.kind == ThreadKind::kInTorch && !state.waits_unseen) {
      state.waits_unseen = true;
    } else if (thread.kind != ThreadKind::kHarmless || communicators_.contains(thread.thread)) {
      state.free_threads.push_back(texts_[thread.name]);
    }
  }
}

void RankTracker::describe(ProcessState& state, Millis now) const {
  state.role = role_;
  state.blind = blindness_;
  state.quiet_for = now - changed_at_;
  if (role_ == Role::kOutside) return;
  state.rank = place_.rank;
  state.world_size = place_.world_size;
  state.world = world_;
  state.join_site = join_site_;
  state.framework = framework_;
  state.joined_ago = now - joined_at_;
  state.backwards = backwards_;
  state.was_unsynced = was_unsynced_;
  state.groups_made = groups_made_;
  itinerary_.describe(state);
  describe_threads(state);

  std::map<std::tuple<uint32_t, int64_t, uint32_t, int32_t, int32_t, uint32_t, uint32_t>, uint32_t>
      places;
  const auto place_of = [&](const CallRecord& r) {
    const auto [place, is_new] = places.try_emplace(
        {r.kind, r.elements, r.dtype, r.peer, r.reduce_op, r.site, r.label}, state.calls.size());
    if (is_new) {
      state.calls.push_back({kind_of(r), r.elements, texts_[r.dtype], r.peer, r.reduce_op,
                             site_in(texts_[r.site]), origin_in(texts_[r.site]), texts_[r.label]});
    }
    return place->second;
  };
  if (last_call_) state.last_call = place_of(*last_call_);
  for (const GroupBackend& backend : backends_) {
    GroupState& group = state.groups.emplace_back(backend.state);
    for (const Past& past : backend.history) {
      group.history.push_back(place_of(past.record));
      group.backwards.push_back(past.backwards);
    }
    for (const auto& [key, count] : backend.messages) group.messages.push_back(count);
  }

  // With several streams it is unknown what waits behind what.
  std::optional<uint64_t> queue_after;
  const auto add = [&](uint64_t number, const OpenOperation& open) {
    GroupState& group = state.groups[open.record.group];
    const bool is_unsure = open.in_call && state.life != Life::kEnded &&
                           state.quiet_for < kCallSettles && is_collective(kind_of(open.record));
    if (is_unsure && open.number + 1 == group.collectives && !group.history.empty()) {
      --group.collectives;
      group.history.pop_back();
      group.backwards.pop_back();
      return;
    }
    Pending operation{open.record.group, place_of(open.record),
                      open.number,       open.record.tag,
                      open.wait,         open.record.by_main_thread != 0};
    operation.waiter = open.waiter;
    operation.is_queued = group.on_device && queue_after && number > *queue_after;
    if (group.on_device && group.sees_ends && open.blocks_after && !queue_after &&
        streams_.size() == 1) {
      queue_after = open.blocks_after;
      if (operation.wait == Wait::kNone) operation.wait = Wait::kStream;
    }
    state.operations.push_back(operation);
  };
  for (const auto& [number, open] : open_) add(number, open);
  if (last_failed_) add(0, *last_failed_);
}

}  // namespace stoker::watch

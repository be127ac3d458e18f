#include "stoker/watch/rank/link.h"

#include <algorithm>
#include <type_traits>

#include "stoker/base/error.h"

namespace stoker::watch {
namespace {

// Changes with any field below.
constexpr uint32_t kLinkFormat = 2;

template <class T, class Plain>
concept Is = std::is_same_v<std::remove_const_t<T>, Plain>;

void fields(auto& io, Is<RankList::Run> auto& v) { io(v.first, v.count, v.step); }
void fields(auto& io, Is<RankList> auto& v) { io(v.runs); }
void fields(auto& io, Is<MessageCount> auto& v) { io(v.peer, v.tag, v.sent, v.received); }
void fields(auto& io, Is<ProcessId> auto& v) { io(v.supervisor, v.pid); }
void fields(auto& io, Is<ThreadStack> auto& v) { io(v.thread, v.frames); }
void fields(auto& io, Is<Loop> auto& v) { io(v.site, v.is_users, v.can_be_left); }
void fields(auto& io, Is<Origin> auto& v) { io(v.through, v.guard, v.purpose, v.loops); }
void fields(auto& io, Is<Fetching> auto& v) {
  io(v.site, v.loops, v.batches, v.longest_pass, v.is_pass_complete);
}
void fields(auto& io, Is<Call> auto& v) {
  io(v.kind, v.elements, v.dtype, v.peer, v.reduce_op, v.site, v.origin, v.label);
}
void fields(auto& io, Is<GroupState> auto& v) {
  io(v.name, v.backend, v.members, v.on_device, v.counts_collectives, v.counts_messages,
     v.sees_ends, v.collectives, v.history, v.messages, v.backwards);
}
void fields(auto& io, Is<Pending> auto& v) {
  io(v.group, v.call, v.number, v.tag, v.wait, v.by_main_thread, v.is_queued, v.waiter);
}
void fields(auto& io, Is<Failure> auto& v) {
  io(v.ago, v.code, v.signal, v.exception, v.site, v.in_communication, v.was_ordered);
}
void fields(auto& io, Is<Activity> auto& v) {
  io(v.idle_for, v.asleep_for, v.silent_for, v.unsaved_for, v.is_stopped, v.holds_gil,
     v.kernel_wait);
}
void fields(auto& io, Is<LoaderWorker> auto& v) {
  io(v.pid, v.was_forked, v.thread_at_fork, v.activity, v.frames);
}
void fields(auto& io, Is<ProcessState> auto& v) {
  io(v.id, v.host, v.stale, v.age, v.rank, v.world_size, v.role, v.world, v.join_site, v.joined_ago,
     v.left_ago, v.life, v.failure, v.is_script, v.framework, v.blind, v.calls, v.groups,
     v.operations, v.last_call, v.quiet_for, v.knows_threads, v.free_threads, v.waits_unseen,
     v.activity, v.exiting_for, v.exit_holders, v.stacks, v.notes, v.unseen, v.visited, v.fetching,
     v.backwards, v.was_unsynced, v.groups_made, v.loading_for, v.workers);
}
void fields(auto& io, Is<Snapshot> auto& v) {
  io(v.processes, v.has_failed, v.launcher_silent_for);
}
void fields(auto& io, Is<Order> auto& v) {
  io(v.kind, v.targets, v.is_final, v.verdict, v.message, v.json);
}

// Every number is a varint of its bits.
class FieldWriter {
 public:
  void operator()(const auto&... values) { (put(values), ...); }

  std::string text;

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      auto bits = static_cast<uint64_t>(value);
      for (; bits >= 0x80; bits >>= 7) text += static_cast<char>(bits | 0x80);
      text += static_cast<char>(bits);
    } else {
      fields(*this, value);
    }
  }
  void put(Millis value) { put(std::max<int64_t>(value.count(), 0)); }
  void put(const std::string& value) {
    put(value.size());
    text += value;
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(values.size());
    for (const T& value : values) put(value);
  }
  void put(const std::map<std::string, std::string>& values) {
    put(values.size());
    for (const auto& [key, value] : values) (*this)(key, value);
  }
};

void require_sound(bool is_sound) {
  if (!is_sound) throw DataError("Another supervisor's message is damaged or of another release.");
}

class FieldReader {
 public:
  explicit FieldReader(ByteView bytes) : rest_(as_text(bytes)) {}

  void operator()(auto&... values) { (take(values), ...); }
  bool at_end() const { return rest_.empty(); }

 private:
  uint64_t number() {
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      require_sound(!rest_.empty() && shift < 64);
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      bits |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return bits;
    }
  }

  template <class T>
  void take(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(number());
    } else {
      fields(*this, value);
    }
  }
  void take(Millis& value) { value = Millis(std::min<uint64_t>(number(), kNever.count())); }
  void take(std::string& value) {
    const uint64_t size = number();
    require_sound(size <= rest_.size());
    value = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }
  template <class T>
  void take(std::optional<T>& value) {
    if (number() != 0) take(value.emplace());
  }
  template <class T>
  void take(std::vector<T>& values) {
    for (uint64_t left = number(); left > 0; --left) take(values.emplace_back());
  }
  void take(std::map<std::string, std::string>& values) {
    for (uint64_t left = number(); left > 0; --left) {
      std::string key;
      take(key);
      take(values[key]);
    }
  }

  std::string_view rest_;
};

Bytes encoded(const auto& value) {
  FieldWriter writer;
  writer(kLinkFormat, value);
  return Bytes(as_bytes(writer.text));
}

template <class T>
T decoded(ByteView bytes) {
  FieldReader reader(bytes);
  uint32_t format = 0;
  reader(format);
  require_sound(format == kLinkFormat);
  T value;
  reader(value);
  require_sound(reader.at_end());
  return value;
}

// What verdicts take for granted.
void check_process(const ProcessState& process) {
  const size_t calls = process.calls.size();
  require_sound(process.role <= Role::kLeft && process.life <= Life::kEnded);
  require_sound(process.world_size >= 0 && process.world_size <= kMostRanks);
  require_sound(process.rank >= (process.role == Role::kOutside ? -1 : 0) &&
                process.rank < process.world_size);
  require_sound(process.role != Role::kOutside || process.operations.empty());
  require_sound(!process.last_call || *process.last_call < calls);
  for (const Call& call : process.calls) {
    require_sound(call.kind <= OpKind::kStoreWait && call.peer < process.world_size);
  }
  for (const GroupState& group : process.groups) {
    require_sound(group.members.lies_within(process.world_size));
    require_sound(group.history.size() <= group.collectives);
    for (const uint32_t call : group.history) require_sound(call < calls);
  }
  for (const Pending& operation : process.operations) {
    require_sound(operation.group < process.groups.size() && operation.call < calls &&
                  operation.wait <= Wait::kFailed);
  }
}

}  // namespace

Bytes encode(const Snapshot& snapshot) { return encoded(snapshot); }
Bytes encode(const Order& order) { return encoded(order); }

Snapshot decode_snapshot(ByteView bytes) {
  auto snapshot = decoded<Snapshot>(bytes);
  for (const ProcessState& process : snapshot.processes) check_process(process);
  return snapshot;
}

Order decode_order(ByteView bytes) {
  auto order = decoded<Order>(bytes);
  require_sound(order.kind <= Order::Kind::kAbort);
  return order;
}

}  // namespace stoker::watch

#include "stoker/profile/profile_recorder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "stoker/base/error.h"
#include "stoker/metrics/trace.h"
#include "stoker/os/cpu_count.h"

namespace stoker::profile {
namespace {

constexpr size_t kMostIntervals = 1024;

int64_t nanoseconds_of(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

}  // namespace

struct ProfileBoard::Layout {
  struct Span {
    std::atomic<uint64_t> label;  // 0 while it is written
    std::atomic<int64_t> start;
    std::atomic<int64_t> end;
  };

  std::atomic<int64_t> batches, bytes_read, wall, cpu, blocked, storage;
  std::atomic<uint64_t> spans_added;
  std::array<Span, kSpans> spans;
};

ProfileBoard::ProfileBoard() : ProfileBoard(make_shared_memory(sizeof(Layout))) {}

ProfileBoard::ProfileBoard(Descriptor memory) : memory_(std::move(memory)), pages_(memory_) {
  ensure(pages_.bytes().size() >= sizeof(Layout), "a profile's memory is too small");
}

ProfileBoard::Layout& ProfileBoard::layout() const {
  return *reinterpret_cast<Layout*>(pages_.bytes().data());
}

void ProfileBoard::add_batch(int worker, Clock::time_point started, const ThreadUsage& usage) {
  Layout& sums = layout();
  ++sums.batches;
  sums.bytes_read += static_cast<int64_t>(usage.bytes_read);
  sums.wall += nanoseconds_of(usage.seconds);
  sums.cpu += nanoseconds_of(usage.cpu_seconds);
  sums.blocked += nanoseconds_of(usage.blocked_seconds);
  sums.storage += nanoseconds_of(usage.storage_seconds);
  add_span(usage.blocked_seconds > usage.seconds / 2 ? ProfileSpan::Kind::kBlocked
                                                     : ProfileSpan::Kind::kComputing,
           static_cast<uint32_t>(worker + 1), started,
           started + std::chrono::nanoseconds(nanoseconds_of(usage.seconds)));
}

void ProfileBoard::add_span(ProfileSpan::Kind kind, uint32_t detail, Clock::time_point start,
                            Clock::time_point end) {
  Layout::Span& span = layout().spans[layout().spans_added++ % kSpans];
  span.label = 0;
  span.start = start.time_since_epoch().count();
  span.end = end.time_since_epoch().count();
  span.label = (static_cast<uint64_t>(kind) + 1) << 32 | detail;
}

std::pair<double, ThreadUsage> ProfileBoard::take_batches() {
  Layout& sums = layout();
  const auto take = [](std::atomic<int64_t>& sum) { return static_cast<double>(sum.exchange(0)); };
  return {take(sums.batches),
          {take(sums.wall) / 1e9, take(sums.cpu) / 1e9, take(sums.blocked) / 1e9,
           take(sums.storage) / 1e9, take(sums.bytes_read)}};
}

std::vector<ProfileSpan> ProfileBoard::spans() const {
  const auto microseconds = [offset = clock_to_calendar()](int64_t ticks) {
    return (Clock::duration(ticks) + offset) / std::chrono::microseconds(1);
  };
  std::vector<ProfileSpan> result;
  for (const Layout::Span& span : layout().spans) {
    const uint64_t label = span.label;
    const int64_t start = microseconds(span.start);
    const int64_t end = microseconds(span.end);
    if (label == 0 || label != span.label || end < start) continue;
    result.push_back({static_cast<ProfileSpan::Kind>((label >> 32) - 1),
                      static_cast<uint32_t>(label), start, end - start});
  }
  std::ranges::sort(result, {}, &ProfileSpan::start);
  return result;
}

void ProfileRecorder::deliver(Pass& pass, Clock::time_point asked, Clock::time_point now) {
  settle();
  Loop& loop = loops_[pass.loader];
  const double wait = seconds_of(now - asked);
  if (pass.delivered) {
    board_.add_span(ProfileSpan::Kind::kStep, 0, *pass.delivered, asked);
    // The first step compiles, tunes and allocates.
    if (std::exchange(loop.has_stepped, true)) {
      const double step = seconds_of(asked - *pass.delivered);
      const double data = std::min(data_total_ - pass.data_total, step);
      loop.steps.add({step, std::min(peer_total_ - pass.peer_total, step - data), data});
      loop.wait_seconds += wait;
    }
  }
  board_.add_span(ProfileSpan::Kind::kData, 0, asked, now);
  data_total_ += wait;
  pass = {pass.loader, now, peer_total_, data_total_};

  const auto [batches, usage] = board_.take_batches();
  loop.batches_made += batches;
  loop.making += usage;
}

void ProfileRecorder::communicate(watch::OpKind kind, Clock::time_point began,
                                  Clock::time_point ended, bool is_wait) {
  // A message that nobody waits for holds nobody up, and forming groups is start-up.
  if (kind == watch::OpKind::kNewGroup || (!is_wait && !is_collective(kind))) return;
  intervals_.push_back({kind, began, ended, is_wait});
  if (intervals_.size() >= kMostIntervals) settle();
}

// Waits inside torch's native code, such as DDP's, cannot be seen. But a thread that goes on to
// post another operation was not held up until then, and DDP waits only for its last all-reduce.
void ProfileRecorder::settle() {
  std::ranges::sort(intervals_, {}, &Interval::began);
  for (size_t i = 0; i < intervals_.size(); ++i) {
    const Interval& one = intervals_[i];
    const auto next = std::find_if(
        intervals_.begin() + static_cast<ptrdiff_t>(i) + 1, intervals_.end(),
        [&](const Interval& later) { return !later.is_wait || later.began >= one.ended; });
    const bool went_on = !one.is_wait && next != intervals_.end() && !next->is_wait &&
                         (next->began < one.ended ||
                          (one.kind == watch::OpKind::kAllReduce && next->kind == one.kind));
    if (went_on || one.ended <= settled_until_) continue;

    const Clock::time_point began = std::max(one.began, settled_until_);
    board_.add_span(ProfileSpan::Kind::kPeers, static_cast<uint32_t>(one.kind), began, one.ended);
    settled_until_ = one.ended;
    if (first_ended_) {
      peer_total_ += seconds_of(one.ended - began);
    } else {
      first_ended_ = one.ended;
    }
  }
  intervals_.clear();
}

void ProfileRecorder::describe(size_t loader, LoaderFacts facts, const ThreadUsage& making) {
  Loop& loop = loops_[loader];
  loop.facts = std::move(facts);
  if (making.seconds > 0) loop.making = making;
}

std::optional<RankProfile> ProfileRecorder::profile() {
  settle();
  RankProfile longest;
  for (const auto& [number, loop] : loops_) {
    const StepTime steps = loop.steps.without_pauses(loop.wait_seconds);
    if (steps.seconds + loop.wait_seconds <= longest.seconds) continue;
    longest = {.loader = loop.facts,
               .steps = loop.steps.count(),
               .seconds = steps.seconds + loop.wait_seconds,
               .data_seconds = steps.data_seconds + loop.wait_seconds,
               .peer_seconds = steps.peer_seconds,
               .batches_made = loop.batches_made,
               .making = loop.making};
  }
  if (!longest.loader && first_ended_) {
    longest.seconds = seconds_of(settled_until_ - *first_ended_);
    longest.peer_seconds = peer_total_;
  }
  if (longest.seconds <= 0) return std::nullopt;
  static const int cpus = rank_cpus();
  longest.cpus = cpus;
  return longest;
}

}  // namespace stoker::profile
